"""A job's cluster on Slurm, through dask-jobqueue."""

import logging
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from rmo_dask.runner.launching import (
    LOOPBACK,
    check_memory,
    check_options,
    patient_for,
    starting,
    using,
)
from rmo_dask.runtime.errors import SetupError, import_extra

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slurm:
    """A scheduler in this process, and a Slurm job for each worker."""

    kind: ClassVar[str] = "slurm"
    cores: PositiveInt
    memory: str
    workers: PositiveInt = 1
    interface: str | None = None
    wait: PositiveFloat = 3600
    options: Mapping[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        slurm = import_extra("dask_jobqueue.slurm", "slurm")
        check_memory(self.memory)
        check_options(self.options, slurm.SLURMCluster, slurm.SLURMJob, slurm.Job)

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        from dask_jobqueue import SLURMCluster

        if not shutil.which("sbatch"):
            raise SetupError("There is no sbatch here. Run the job on a Slurm login node.")
        with starting("Slurm"), patient_for(self.wait):
            cluster = SLURMCluster(**self._arguments(scratch))
        advice = f"See squeue and the logs in {scratch / 'slurm'}."
        if not self.interface:
            advice += ' Other nodes can connect only if [cluster] has an interface, such as "ib0".'
        with ExitStack() as stack:
            stack.callback(cluster.close)
            _check_script(cluster.job_script())
            cluster.scale(jobs=self.workers)
            log.info("Waiting for Slurm to start a worker.")
            # The rest join as they leave the queue.
            with using(cluster, 1, self.wait, advice):
                yield

    def _arguments(self, scratch: Path) -> dict[str, Any]:
        scratch.mkdir(parents=True, exist_ok=True)
        own = {
            "cores": self.cores,
            "memory": self.memory,
            "processes": 1,
            "interface": self.interface,
            "job_name": "rmo-worker",
            "log_directory": str(scratch / "slurm"),
            # Whoever reaches a scheduler can run code, and a login node has other users.
            "security": True,
            "shared_temp_directory": str(scratch),
        }
        scheduler = {"dashboard_address": f"{LOOPBACK}:0"}
        worker = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        told = self.options.get("scheduler_options", {})
        if not (self.interface or {"host", "interface"} & {*told, *self.options}):
            scheduler["host"] = LOOPBACK
            worker += ["--host", LOOPBACK]
        return {
            **own,
            **self.options,
            "scheduler_options": scheduler | told,
            "worker_extra_args": worker + self.options.get("worker_extra_args", []),
        }


def _check_script(script: str) -> None:
    """dask-jobqueue submits in the background, where a refusal would look like a long queue."""
    tried = subprocess.run(
        ["sbatch", "--test-only"], input=script, capture_output=True, text=True, check=False
    )
    if tried.returncode:
        raise SetupError(f"Slurm refuses the workers' job: {' '.join(tried.stderr.split())}")
