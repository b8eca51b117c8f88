"""Running Dask graphs the same way on this machine's threads and on a cluster."""

import sys
from typing import Any

import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from rmo_dask.runtime.progress import progress


def current_client() -> Any:
    """The `distributed` client in use, or None when graphs run on threads."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def worker_threads() -> int:
    """How many tasks can run at once."""
    client = current_client()
    threads = sum(client.nthreads().values()) if client else dask.config.get("num_workers", None)
    return threads or CPU_COUNT


def compute(*collections: Any, what: str) -> tuple[Any, ...]:
    """`dask.compute`, with a progress bar titled `what`."""
    return (
        dask.compute(*persist(*collections, what=what))
        if _watched()
        else dask.compute(*collections)
    )


def persist(*collections: Any, what: str) -> tuple[Any, ...]:
    """`dask.persist`, with a progress bar titled `what`. Results stay on the workers."""
    if not _watched():
        return dask.persist(*collections)
    if current_client():
        from distributed import as_completed, futures_of

        held = dask.persist(*collections)
        futures = futures_of(held)
        with progress(what, len(futures), "tasks") as advance:
            for _ in as_completed(futures):
                advance(1)
        return held
    shares: list[float] = []
    with (
        progress(what, 100, "%") as advance,
        Callback(
            start_state=lambda _, state: shares.append(
                100 / max(len(state["ready"]) + len(state["waiting"]), 1)
            ),
            posttask=lambda *_: advance(shares[-1]),
        ),
    ):
        return dask.persist(*collections)


def _watched() -> bool:
    return sys.stderr.isatty()
