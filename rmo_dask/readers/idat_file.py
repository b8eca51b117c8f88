"""The binary layout of one IDAT file: a table of field offsets, then the fields."""

import struct
from dataclasses import dataclass

import numpy as np

from rmo_dask.readers.source import Source
from rmo_dask.runtime.errors import InputError

MAGIC = b"IDAT"
_MOST_BYTES = 128 << 20  # EPICv2's files hold 14 MB, and the largest genotyping array's 65
_COUNT, _ADDRESSES, _MEANS, _BEADS, _SLIDE, _CHIP, _WELL = 1000, 102, 104, 107, 402, 403, 404


@dataclass(frozen=True)
class Scan:
    """One colour of one array."""

    addresses: np.ndarray
    means: np.ndarray  # uint16
    beads: np.ndarray  # how many beads each mean is of
    chip: str  # the kind of BeadChip
    place: str  # slide and position


def read_scan(source: Source) -> Scan:
    content = source.read(_MOST_BYTES)
    if not content.startswith(MAGIC):
        raise InputError(f"{source.name} is not an IDAT file.")
    try:
        return _scan(content, source.name)
    except InputError:
        raise
    except (struct.error, ValueError, LookupError) as error:
        raise InputError(
            f"{source.name} is cut short or damaged. Download or copy it again."
        ) from error


def _scan(content: bytes, name: str) -> Scan:
    version, fields = struct.unpack_from("<qi", content, len(MAGIC))
    if version != 3:
        raise InputError(
            f"{name} is an IDAT of version {version}. Methylation arrays write version 3; "
            "version 1 is an expression array."
        )
    if not 0 < fields < 1000:
        raise ValueError("no table of fields")
    offsets = dict(struct.iter_unpack("<Hq", content[16 : 16 + 10 * fields]))
    if not all(0 < offset <= len(content) for offset in offsets.values()):
        raise ValueError("a field lies past the end")
    (count,) = struct.unpack_from("<i", content, offsets[_COUNT])
    if count <= 0:
        raise ValueError("no addresses")

    def text(code: int) -> str:
        if code not in offsets:
            return ""
        start = offsets[code] + 1  # after a length, which for these fields takes one byte
        return content[start : start + content[start - 1]].decode("ascii", "replace")

    return Scan(
        addresses=np.frombuffer(content, "<i4", count, offsets[_ADDRESSES]),
        means=np.frombuffer(content, "<u2", count, offsets[_MEANS]),
        beads=np.frombuffer(content, "u1", count, offsets[_BEADS]),
        chip=text(_CHIP),
        place=f"{text(_SLIDE)}_{text(_WELL)}".strip("_"),
    )
