"""The kinds of cluster that a job's [cluster] table can name. The fields are its keys."""

import logging
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from pydantic import PositiveFloat, PositiveInt

from rmo_dask.runner.checking import checked_arguments
from rmo_dask.runtime.errors import InputError, SetupError, import_extra, unknown

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_IDLE_SECONDS = 3600  # after which the operator deletes the cluster of a job that was killed


@dataclass(frozen=True)
class Threads:
    """This machine's cores, in this process."""

    kind: ClassVar[str] = "threads"
    workers: PositiveInt | None = None

    def check(self) -> None:
        """Raise what can be known to be wrong without starting anything."""

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        with dask.config.set(num_workers=self.workers) if self.workers else ExitStack():
            yield


@dataclass(frozen=True)
class Local:
    """Worker processes on this machine."""

    kind: ClassVar[str] = "local"
    workers: PositiveInt = CPU_COUNT
    cores: PositiveInt = 1
    memory: str = "auto"
    wait: PositiveFloat = 60

    def check(self) -> None:
        if self.memory != "auto":
            _check_memory(self.memory)

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        from distributed import LocalCluster

        with _patient_for(self.wait):
            cluster = LocalCluster(
                n_workers=self.workers,
                threads_per_worker=self.cores,
                memory_limit=self.memory,
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=logging.ERROR,
            )
        with _using(cluster, self.workers, self.wait, "See the messages above."):
            yield


@dataclass(frozen=True)
class Scheduler:
    """A cluster that is running already."""

    kind: ClassVar[str] = "scheduler"
    address: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    workers: PositiveInt = 1
    wait: PositiveFloat | None = None

    def check(self) -> None:
        if self.address:
            from distributed import Security

            from rmo_dask.runner.clusters import checked_address

            checked_address(self.address, self._security() or Security())

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        with ExitStack() as stack:
            if self.address:
                from rmo_dask.runner.clusters import connect

                security = self._security()
                stack.enter_context(
                    connect(self.address, security=security, workers=self.workers, wait=self.wait)
                )
            yield

    def _security(self) -> Any:
        from distributed import Security

        files = {"ca_file": self.tls_ca, "client_cert": self.tls_cert, "client_key": self.tls_key}
        given = {f"tls_{name}": file for name, file in files.items() if file}
        return Security(require_encryption=True, **given) if given else None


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
        _check_memory(self.memory)
        _check_options(self.options, slurm.SLURMCluster, slurm.SLURMJob, slurm.Job)

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        from dask_jobqueue import SLURMCluster

        if not shutil.which("sbatch"):
            raise SetupError("There is no sbatch here. Run the job on a Slurm login node.")
        with _starting("Slurm"), _patient_for(self.wait):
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
            with _using(cluster, 1, self.wait, advice):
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
        scheduler = {"dashboard_address": f"{_LOOPBACK}:0"} | (
            {} if self.interface else {"host": _LOOPBACK}
        )
        worker = ["--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"]
        return {
            **own,
            **self.options,
            "scheduler_options": scheduler | self.options.get("scheduler_options", {}),
            "worker_extra_args": worker + self.options.get("worker_extra_args", []),
        }


@dataclass(frozen=True)
class Kubernetes:
    """A DaskCluster that the Dask operator starts for the run."""

    kind: ClassVar[str] = "kubernetes"
    image: str | None = None
    spec: str | None = None
    namespace: str | None = None
    workers: PositiveInt | None = None
    wait: PositiveFloat = 600
    options: Mapping[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        operator = import_extra("dask_kubernetes.operator", "kubernetes")
        if bool(self.image) == bool(self.spec):
            raise InputError("Give either image, or spec for a file that holds a DaskCluster.")
        _check_options(self.options, operator.KubeCluster)
        self.manifest()

    def manifest(self) -> dict[str, Any]:
        manifest = _read_spec(self.spec) if self.spec else self._from_image()
        if self.workers:
            manifest["spec"]["worker"]["replicas"] = self.workers
        return manifest

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        from dask_kubernetes.operator import KubeCluster

        manifest = self.manifest()
        own = {
            "custom_cluster_spec": manifest,
            "namespace": self.namespace or manifest["metadata"].get("namespace"),
            "resource_timeout": self.wait,
            "quiet": True,
        }
        log.info("Waiting for the DaskCluster %s.", manifest["metadata"]["name"])
        # Unset, it deletes only a cluster that it made. As shipped, it deletes any that it used.
        with _starting("Kubernetes"), dask.config.set({"kubernetes.shutdown-on-close": None}):
            cluster = KubeCluster(**own | dict(self.options))
        with _using(cluster, 1, self.wait, "See: kubectl describe pods"):
            yield

    def _from_image(self) -> dict[str, Any]:
        from dask_kubernetes.operator import make_cluster_spec

        manifest = make_cluster_spec(
            f"rmo-{uuid.uuid4().hex[:10]}",
            image=self.image,
            n_workers=2,
            resources=self.options.get("resources", {}),
            env=self.options.get("env", []),
            idle_timeout=self.options.get("idle_timeout", _IDLE_SECONDS),
        )
        # It names `dask-scheduler` and `dask-worker`, which Dask no longer installs.
        for role in ("scheduler", "worker"):
            container = manifest["spec"][role]["spec"]["containers"][0]
            container.update(command=["dask", role], args=container["args"][1:])
        return manifest


Cluster = Threads | Local | Scheduler | Slurm | Kubernetes
_KINDS: dict[str, Any] = {
    kind.kind: kind for kind in (Threads, Local, Scheduler, Slurm, Kubernetes)
}


def cluster_of(table: Mapping[str, Any]) -> Cluster:
    """The cluster that a [cluster] table describes."""
    name = str(table.get("kind") or ("scheduler" if "address" in table else "threads"))
    if name not in _KINDS:
        raise unknown("kind of cluster", name, _KINDS)
    arguments = checked_arguments(_KINDS[name], table, also=["kind"])
    if "options" not in table:
        arguments.pop("options", None)
    return _KINDS[name](**arguments)


@contextmanager
def _using(cluster: Any, workers: int, wait: float, advice: str) -> Iterator[None]:
    from distributed import Client

    from rmo_dask.runner.clusters import working

    with cluster, working(Client(cluster), workers, wait, advice):
        yield


def _patient_for(wait: float) -> Any:
    """Or a scheduler whose workers have all gone would hold the job for ever."""
    return dask.config.set({"distributed.scheduler.no-workers-timeout": f"{wait}s"})


@contextmanager
def _starting(system: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries raise errors of many kinds, and none is a bug here
        cause = str(error).rstrip(".") or type(error).__name__
        raise SetupError(f"Cannot start a cluster on {system}: {cause}.") from error


def _check_memory(memory: str) -> None:
    try:
        enough = parse_bytes(memory) >= 2**20
    except ValueError:
        enough = False
    if not enough:
        raise InputError(f'Cannot use memory = "{memory}". Write it like "16GB".')


def _check_options(options: Mapping[str, Any], *takers: Any) -> None:
    parameters = [p for taker in takers for p in signature(taker).parameters.values()]
    known = sorted({p.name for p in parameters if p.kind is not p.VAR_KEYWORD})
    for name in options:
        if name not in known:
            raise unknown(f"{takers[0].__name__} option", name, known)


def _check_script(script: str) -> None:
    """dask-jobqueue submits in the background, where a refusal would look like a long queue."""
    tried = subprocess.run(
        ["sbatch", "--test-only"], input=script, capture_output=True, text=True, check=False
    )
    if tried.returncode:
        raise SetupError(f"Slurm refuses the workers' job: {' '.join(tried.stderr.split())}")


def _read_spec(file: str) -> dict[str, Any]:
    import yaml

    try:
        documents = list(yaml.safe_load_all(Path(file).expanduser().read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except yaml.YAMLError as error:  # its text quotes the file, which may hold a secret
        raise InputError(f"{file} is not valid YAML.") from error
    for document in documents:
        match document:
            case {"kind": "DaskCluster", "metadata": {"name": str()}, "spec": {"worker": dict()}}:
                return document
    raise InputError(f"{file} holds no DaskCluster with a name and workers.")
