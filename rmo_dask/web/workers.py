"""The processes that answer uploads.

Processes, not threads: one can be stopped when its client leaves or its time is up, a crash costs
one answer, and the server stays free for other requests.
"""

import logging
import threading
from dataclasses import replace
from typing import Any

import anyio
import anyio.to_process

from rmo_dask.runtime.errors import SetupError
from rmo_dask.sources.pinned import Download, fetch_pinned
from rmo_dask.web.answering import FAILED, Job, Outcome, Question, answer
from rmo_dask.web.limits import Limits, past_limit
from rmo_dask.web.shelf import Served
from rmo_dask.web.uploads import upload_folder

log = logging.getLogger(__name__)


class Workers:
    def __init__(self, count: int, limits: Limits, annotation: str | None) -> None:
        self.count, self.limits, self.annotation = count, limits, annotation
        self._turns = anyio.Semaphore(count)
        self._fetching: set[Download] = set()

    async def ask(self, served: Served, question: Question) -> dict[str, Any]:
        """The answer, or Refusal."""
        job = Job(question, served.name, served.edition, self.annotation, self.limits)
        async with self._turns:
            try:
                with anyio.fail_after(self.limits.seconds):
                    outcome = await self._run(job)
                    while outcome is None:
                        outcome = await self._run(replace(job, parcel=served.parcel))
            except TimeoutError:
                raise past_limit(f"The upload took over {self.limits.seconds:g} s") from None
            except anyio.BrokenWorkerProcess:
                outcome = Outcome(refusal=FAILED, fault="its worker died, perhaps out of memory")
        for download in set(outcome.wanted) - self._fetching:
            self._fetching.add(download)
            threading.Thread(target=self._fetch, args=[download], daemon=True).start()
        if outcome.fault:
            log.warning("An upload failed: %s.", outcome.fault)
        if outcome.refusal:
            raise outcome.refusal
        return outcome.answer

    async def warm(self, served: Served) -> None:
        """Start every worker, and have it answer the model's example."""

        async def rehearse() -> None:
            with upload_folder() as folder:
                (path := folder / "example.tsv").write_text(served.example, encoding="utf-8")
                question = Question(folder, [path], None, reports=True)
                job = Job(question, served.name, served.edition, self.annotation, self.limits)
                await self._run(replace(job, parcel=served.parcel))

        async with anyio.create_task_group() as group:
            for _ in range(self.count):
                group.start_soon(rehearse)

    async def _run(self, job: Job) -> Outcome | None:
        anyio.to_process.current_default_process_limiter().total_tokens = self.count
        return await anyio.to_process.run_sync(answer, job, cancellable=True)

    def _fetch(self, download: Download) -> None:
        """For later uploads. The one that found the file missing did not wait for it."""
        try:
            fetch_pinned(download)
        except (SetupError, OSError) as error:
            log.warning("An upload needed a file that is not at hand. %s", error)
        finally:
            self._fetching.discard(download)
