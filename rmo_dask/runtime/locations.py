"""Local paths and fsspec URLs."""

import os
import re
from typing import TYPE_CHECKING

from rmo_dask.runtime.errors import InputError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Location = str | os.PathLike[str]

# A secret key may hold a slash. Digits between a colon and a slash are a port.
_PASSWORD = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)[^\s@]*)@")


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def filesystem(location: Location) -> tuple["AbstractFileSystem", str]:
    """The filesystem of a location and its absolute path there.

    Listings are not cached, because other processes write to stores and registries.
    """
    from fsspec.core import url_to_fs

    text = os.fspath(location)
    if text.startswith(("s3://", "s3a://")):
        from rmo_dask.runtime.buckets import check_bucket

        check_bucket(text, redact(text))
    try:
        return url_to_fs(text, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise InputError(f"Cannot open {redact(text)}: {str(error).rstrip('.')}.") from error


def redact(text: Location) -> str:
    """Text without the passwords and signed queries of the URLs in it."""
    without_passwords = _PASSWORD.sub("", os.fspath(text))
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", without_passwords)
