"""The folders of a GEO series."""

import gzip
import os
import re
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from rmo_dask.runtime.progress import progress
from rmo_dask.sources.transfer import Connection, NotFoundError

INTERVAL = 0.34  # seconds: NCBI allows three requests in one


@dataclass(frozen=True)
class Series:
    accession: str
    connection: Connection

    def listing(self, folder: str) -> list[str]:
        """The files in `matrix` or `suppl`; none if there is no such folder."""
        try:
            return self.connection.ask(self._url(folder), _file_names)
        except NotFoundError:
            return []

    def text(self, folder: str, name: str) -> str:
        return self.connection.ask(self._url(folder, name), str)

    def download(self, folder: str, name: str, into: Path) -> Path:
        """Unless it is there already. GEO has no checksums, so the file's own format is checked."""
        target = into / name
        if not target.is_file():
            with progress(name, None, "bytes") as advance:
                self.connection.download(
                    self._url(folder, name), target, lambda file: _is_whole(file, name), advance
                )
        return target

    def _url(self, folder: str, name: str = "") -> str:
        root = os.environ.get("RMO_GEO_URL") or "https://ftp.ncbi.nlm.nih.gov/geo"
        thousand = f"GSE{self.accession[3:-3]}nnn"
        return f"{root.rstrip('/')}/series/{thousand}/{self.accession}/{folder}/{quote(name)}"


def _file_names(page: str) -> list[str]:
    """The links of an index page that name a file in the folder itself."""
    links = [unquote(link) for link in re.findall(r'href="([^"]+)"', page, re.IGNORECASE)]
    if not links:
        raise ValueError("an index page has at least a link to its parent")
    return sorted({link for link in links if re.fullmatch(r"\w[^/\\:?#\0]*", link)})


def _is_whole(file: Path, name: str) -> bool:
    with file.open("rb") as stream:
        start = stream.read(64)
    try:
        if start.startswith(b"\x1f\x8b"):
            with gzip.open(file) as unpacked:
                while unpacked.read(1 << 22):
                    pass
        elif name.endswith(".tar"):
            with tarfile.open(file, "r:") as archive:
                archive.getmembers()
                # A tar that is cut between two members lacks only its closing block.
                return archive.offset + tarfile.BLOCKSIZE <= file.stat().st_size
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError):
        return False
    return bool(start) and not start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml"))
