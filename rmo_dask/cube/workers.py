"""Checking, before any work, that a cluster can run our tasks and read a store."""

import asyncio
import pkgutil
import platform
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rmo_dask.cube.folder import Folder
from rmo_dask.cube.manifest import PARTS, Manifest
from rmo_dask.runtime.errors import SetupError, listing
from rmo_dask.runtime.execution import current_client

_PACKAGES = {"rmo-dask": "rmo_dask:__version__", "dask": "dask:__version__"}


def check_software(client: Any) -> None:
    """The scheduler unpickles graphs too, so it needs the same software as the workers.

    Only the standard library is sent, because the other side may have nothing of ours.
    """
    pythons = _everywhere(client, platform.python_version)
    minors = {name: _minor(str(version)) for name, version in pythons.items()}
    _compare("Python", _minor(platform.python_version()), minors)
    for package, name in _PACKAGES.items():
        found = _everywhere(client, pkgutil.resolve_name, name)
        _compare(package, pkgutil.resolve_name(name), found)


def check_workers_see(store: Folder, manifest: Manifest) -> None:
    """A part's name is random, so another store at the same path does not pass."""
    client = current_client()
    if client is None or not manifest.parts:
        return
    check_software(client)
    part = store / PARTS / manifest.parts[-1].name
    faults = {name: fault for name, fault in client.run(_fault_in, part).items() if fault}
    # If it is gone here too, another command has just replaced it.
    if faults and part.names():
        raise SetupError(
            f"The store {store} cannot be read by {_workers(faults)}: "
            f"{next(iter(faults.values())).rstrip('.')}. Workers read the store themselves, so put "
            "it on a disk that they mount at the same path, or on S3 with credentials of their own."
        )


async def _fault_in(part: Folder) -> str:
    try:
        return "" if await asyncio.to_thread(part.names) else "it is not there"
    except Exception as error:  # as text, since not every library's errors can be pickled
        return str(error) or type(error).__name__


def _everywhere(client: Any, function: Any, *arguments: str) -> dict[str, object]:
    """Each worker's answer or error, by address, and the scheduler's under ""."""
    answers = client.run(function, *arguments, on_error="return")
    try:
        return {**answers, "": client.run_on_scheduler(function, *arguments)}
    except (ImportError, AttributeError) as error:
        return {**answers, "": error}


def _compare(package: str, own: str, found: Mapping[str, object]) -> None:
    others = defaultdict(list)
    for name, version in found.items():
        # An OSError is from a worker that has just left.
        if version != own and not isinstance(version, OSError):
            absent = isinstance(version, Exception)
            others[f"{package} is {'missing' if absent else f'version {version}'}"].append(name)
    if others:
        faults = "; ".join(f"{fault} on {_places(names)}" for fault, names in others.items())
        raise SetupError(
            f"The cluster cannot run this: {faults}. Install {package} {own}, as on this machine, "
            "for the scheduler and every worker, and restart them."
        )


def _minor(version: str) -> str:
    return version.rpartition(".")[0]


def _places(names: list[str]) -> str:
    workers = [name for name in names if name]
    return " and ".join(["the scheduler"] * ("" in names) + [_workers(workers)] * bool(workers))


def _workers(names: Any) -> str:
    return f"the worker{'s' * (len(names) > 1)} {listing(sorted(names), 3)}"
