"""Connecting to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """Run every graph in the block on the scheduler at `address`."""
    with Client(address) as client:
        yield client
