"""Local paths and fsspec URLs."""

import os
import re
from typing import TYPE_CHECKING

from rmo_dask.runtime.errors import import_extra

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Location = str | os.PathLike[str]


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def filesystem(location: Location) -> tuple["AbstractFileSystem", str]:
    """The filesystem of a location and its absolute path there.

    Listings are not cached, because other processes write to stores and registries.
    """
    from fsspec.core import url_to_fs

    if os.fspath(location).startswith("s3://"):
        import_extra("s3fs", "s3")
    return url_to_fs(os.fspath(location), use_listings_cache=False)


def redact(text: Location) -> str:
    """Text without the passwords and signed queries of the URLs in it."""
    without_passwords = re.sub(r"(?<=://)[^/\s@]*@", "", os.fspath(text))
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", without_passwords)
