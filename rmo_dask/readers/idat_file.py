"""The binary layout of one IDAT file: a table of field offsets, then the fields."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from rmo_dask.readers.source import Source
from rmo_dask.runtime.errors import InputError

MAGIC = b"IDAT"
_MOST_ADDRESSES = 8_000_000  # EPICv2 has 1.1 million, and the largest genotyping array 5
_PIECE = 1 << 18
_COUNT, _ADDRESSES, _MEANS, _BEADS, _SLIDE, _CHIP, _WELL = 1000, 102, 104, 107, 402, 403, 404
_WIDTHS = {_ADDRESSES: 4, _MEANS: 2, _BEADS: 1}


@dataclass(frozen=True)
class Scan:
    """One colour of one array."""

    addresses: np.ndarray
    means: np.ndarray  # uint16; 0 for an address with no beads
    chip: str  # the kind of BeadChip
    place: str  # slide and position


def read_scan(source: Source) -> Scan:
    try:
        with source.open() as stream:
            fields = dict(_fields(stream, source.name))
            while not stream.seekable() and stream.read(_PIECE):
                pass  # a compressed file's checksum is at its end
        slide, chip, well = (
            fields.get(code, b"").decode("ascii", "replace") for code in (_SLIDE, _CHIP, _WELL)
        )
        means = np.frombuffer(fields[_MEANS], "<u2") * (np.frombuffer(fields[_BEADS], "u1") > 0)
        addresses = np.frombuffer(fields[_ADDRESSES], "<i4")
    except InputError:
        raise
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{source.name} is cut short or damaged. Download or copy it again."
        ) from error
    return Scan(addresses, means, chip, f"{slide}_{well}".strip("_"))


def _fields(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """The fields that are used, in one forward pass. ValueError if they do not add up."""
    position = 0

    def take(size: int) -> bytes:
        nonlocal position
        content = stream.read(size)
        if len(content) < size:
            raise ValueError("a field lies past the end")
        position += size
        return content

    magic, version, listed = struct.unpack("<4sqi", take(16))
    if magic != MAGIC:
        raise InputError(f"{name} is not an IDAT file.")
    if version != 3:
        raise InputError(
            f"{name} is an IDAT of version {version}. Methylation arrays write version 3; "
            "version 1 is an expression array."
        )
    if not 0 < listed < 1000:
        raise ValueError("no table of fields")
    count = 0
    for code, offset in sorted(struct.iter_unpack("<Hq", take(10 * listed)), key=lambda f: f[1]):
        if not position <= offset < 20 * _MOST_ADDRESSES:
            raise ValueError("fields overlap")
        if stream.seekable() and offset > position:
            position = stream.seek(offset - 1)
        while position < offset:
            take(min(offset - position, _PIECE))
        if code == _COUNT:
            (count,) = struct.unpack("<i", take(4))
        elif code in _WIDTHS:
            if not 0 < count <= _MOST_ADDRESSES:
                raise ValueError("no count of addresses")
            yield code, take(count * _WIDTHS[code])
        elif code in (_SLIDE, _CHIP, _WELL):
            yield code, take(take(1)[0] & 0x7F)
