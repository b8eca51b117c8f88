"""One change to a store: write parts, publish the next manifest, then delete what it retires."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd

from rmo_dask.cube.folder import Folder, for_each
from rmo_dask.cube.leases import Lease, writers
from rmo_dask.cube.manifest import (
    ERASED,
    MANIFESTS,
    PART_NAME,
    PARTS,
    WRITERS,
    Manifest,
    check_writable,
    latest,
    ledger_of,
)
from rmo_dask.cube.part_writer import PartWriter
from rmo_dask.cube.schema import Assay
from rmo_dask.runtime.errors import SetupError

_WRITES_AT_ONCE = 8


class Transaction:
    def __init__(self, store: Folder, action: str) -> None:
        self.store, self.action, self.id = store, action, uuid.uuid4().hex[:16]
        self.in_doubt = False  # a manifest was sent, and no answer came
        self._parts = 0
        self._pool = ThreadPoolExecutor(_WRITES_AT_ONCE)
        self._writes: deque[Future[None]] = deque()

    def new_part(self, assay: Assay, features: pd.Index, layers: tuple[str, ...]) -> PartWriter:
        self._parts += 1
        return PartWriter(f"{self.id}-{self._parts}.zarr", assay, features, layers, self._put)

    def wait(self) -> None:
        """Return when every file given so far is written."""
        while self._writes:
            self._writes.popleft().result()

    def publish(self, change: Callable[[Manifest | None], Manifest | None]) -> Manifest | None:
        """Apply `change` to the latest manifest, again if another writer publishes first.

        `change` returns None if there is nothing to do. Returns the manifest that then stands.
        """
        while True:
            dead = [writer for writer, running in writers(self.store).items() if not running]
            base = latest(self.store)
            if base and self.id in base.abandoned:
                raise SetupError(
                    f"This {self.action} stalled for so long that another writer cleared its files "
                    f"from {self.store}. It changed nothing; run it again."
                )
            changed = change(base)
            if changed is None:
                return base
            self.wait()
            (self.store / PARTS).sync()
            time = datetime.now(UTC).isoformat(timespec="seconds")
            changed = replace(
                changed,
                version=changed.version + 1,
                abandoned=tuple(dict.fromkeys([*changed.abandoned, *dead])),
                change={"action": self.action, "time": time, "writer": self.id},
            )
            self.in_doubt = not self.store.is_local
            published = ledger_of(self.store).create(changed.version, changed.encode())
            self.in_doubt = False
            if published:
                return changed

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _put(self, name: str, content: bytes | memoryview) -> None:
        if len(self._writes) >= _WRITES_AT_ONCE:
            self._writes.popleft().result()
        self._writes.append(self._pool.submit((self.store / PARTS).write, name, content))


@contextmanager
def transaction(store: Folder, action: str) -> Iterator[Transaction]:
    """However the block ends, no unpublished part of it stays."""
    check_writable(store)
    latest(store)  # a newer format is refused before anything is written
    is_new = store.is_local and not store.path().exists()
    change = Transaction(store, action)
    lease = Lease(store, change.id)
    try:
        yield change
    finally:
        change.stop()
        if change.in_doubt:
            lease.stop()  # the manifest may yet arrive, so its parts are left to a later sweep
        else:
            lease.release()
            sweep(store)
            if store.is_local and not ledger_of(store).latest():
                _remove_empty(store, is_new)


def sweep(store: Folder) -> None:
    """Delete what no reader of the current version needs and no running writer can publish."""
    # In this order: a writer takes its lease before its first part, and keeps it until published.
    parts = list(filter(None, map(PART_NAME.fullmatch, (store / PARTS).names())))
    leased = set(writers(store))
    manifest = latest(store)
    held = {part.name for part in manifest.parts} if manifest else set()
    dropped = set(manifest.dropped if manifest else ())
    abandoned = leased.intersection(manifest.abandoned if manifest else ())
    running = leased - abandoned
    unowned = {part[0] for part in parts if part[0] in dropped or part[1] not in running}
    for_each((store / PARTS).remove, unowned - held)
    for writer in abandoned:
        (store / WRITERS).remove(f"{writer}.json")
    if manifest and manifest.oldest:
        ledger_of(store).erase_below(manifest.oldest, ERASED)


def _remove_empty(store: Folder, itself: bool) -> None:
    for name in (PARTS, MANIFESTS, WRITERS, *([""] if itself else [])):
        with suppress(OSError):
            store.path(name).rmdir()
