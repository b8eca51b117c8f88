"""Where an upload lies while it is read: a private folder that lasts for one request."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import psutil

from rmo_dask.web.limits import Refusal

_PREFIX = "rmo-upload-"
_MOST_NAME_BYTES = 255


@contextmanager
def upload_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-") as folder:
        yield Path(folder)


def remove_abandoned() -> None:
    """Remove what a killed server left. In a container, it had this process's id."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        owner = re.match(rf"{_PREFIX}(\d{{1,9}})-", folder.name)
        if owner and (int(owner[1]) == os.getpid() or not psutil.pid_exists(int(owner[1]))):
            shutil.rmtree(folder, ignore_errors=True)


def save(stream: IO[bytes], sent_name: str, folder: Path) -> Path:
    """Under its own name, which may name its sample or pair it with another IDAT."""
    name = re.split(r"[/\\]", sent_name)[-1]
    name = "".join(letter if letter.isprintable() else " " for letter in name).strip()
    if not name.strip(".") or len(name.encode()) > _MOST_NAME_BYTES:
        raise Refusal(422, f'A file cannot be named "{name[:60]}". Rename it.')
    try:
        with stream, (folder / name).open("xb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)
    except FileExistsError:
        raise Refusal(422, f'Two files are named "{name}". Rename one.') from None
    return folder / name
