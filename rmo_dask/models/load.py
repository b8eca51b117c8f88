"""Finding the model that a user names."""

import os
from pathlib import Path

from rmo_dask.cube.folder import Folder
from rmo_dask.models.base import Model
from rmo_dask.models.file import read_model
from rmo_dask.models.methods import PUBLISHED
from rmo_dask.models.registry import current_file, is_registry
from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.locations import Location, filesystem, is_url, redact


def load_model(location: Location = PUBLISHED) -> Model:
    """The model at a path or URL, or `"published"` for the pair lists of Liu et al.

    A registry gives its current version.
    """
    if location == PUBLISHED:
        from rmo_dask.models.cascade.published import published_model

        return published_model()
    name = redact(location)
    # A local file spares the import of fsspec.
    if not is_url(location) and Path(location).is_file():
        with Path(location).open("rb") as file:
            return read_model(file, name)
    if is_registry(location):
        return load_model(current_file(Folder.at(location)))
    fs, path = filesystem(os.fspath(location))
    if fs.isdir(path):
        raise InputError(
            f"{name} is a folder, not a model. Name the file that `rmo train` wrote, or a registry."
        )
    if not fs.exists(path):
        raise InputError(
            f'There is no model at {name}. Name a file that `rmo train` wrote, or "{PUBLISHED}".'
        )
    with fs.open(path, "rb") as file:
        return read_model(file, name)
