"""The size of an upload once decompressed.

The readers limit each file by a ratio, which for a large upload would still fill a disk.
"""

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rmo_dask.readers.archives import is_archive, unpack
from rmo_dask.readers.folders import MOST_NESTING
from rmo_dask.readers.source import Source, expansion_limit, too_expansive
from rmo_dask.runtime.errors import InputError


def expanded_size(paths: Iterable[Path], most: int, nesting: int = 0) -> int:
    """The bytes that reading `paths` would go through. Counting stops once it passes `most`."""
    size = 0
    for path in paths:
        source = Source.of(path)
        with suppress(InputError, zipfile.BadZipFile):  # the reader says what is wrong
            if is_archive(source):
                size += _archive_size(source, most - size, nesting)
            elif source.head.startswith(b"PK\x03\x04"):  # a workbook
                with zipfile.ZipFile(path) as book:
                    size += sum(part.file_size for part in book.infolist())
            else:
                size += _stream_size(source, most - size)
        if size > most:
            break
    return size


def _stream_size(source: Source, most: int) -> int:
    size = 0
    with suppress(InputError), source.open() as stream:
        while size <= most and (piece := stream.read(1 << 20)):
            size += len(piece)
    return size


def _archive_size(source: Source, most: int, nesting: int) -> int:
    if nesting >= MOST_NESTING:
        return 0
    allowed = expansion_limit(source.path)
    with TemporaryDirectory() as folder:
        try:
            unpack(source, Path(folder), min(most, allowed))
        except InputError as error:
            if most < allowed and error.args == too_expansive(source.name).args:
                return most + 1
        return expanded_size(filter(Path.is_file, Path(folder).rglob("*")), most, nesting + 1)
