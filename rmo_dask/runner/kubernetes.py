"""A job's cluster on Kubernetes, through the Dask operator."""

import asyncio
import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import dask
from pydantic import PositiveFloat, PositiveInt

from rmo_dask.runner.launching import (
    check_options,
    starting,
    using,
)
from rmo_dask.runtime.errors import InputError, import_extra

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 20
_IDLE_SECONDS = 3600  # after which the operator deletes the cluster of a job that was killed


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
        check_options(self.options, operator.KubeCluster)
        self.manifest()

    def manifest(self) -> dict[str, Any]:
        manifest = _read_spec(self.spec) if self.spec else self._from_image()
        if self.workers:
            manifest["spec"]["worker"]["replicas"] = self.workers
        return manifest

    @contextmanager
    def started(self, scratch: Path) -> Iterator[None]:
        manifest = self.manifest()
        own = {
            "custom_cluster_spec": manifest,
            "namespace": self.namespace or manifest["metadata"].get("namespace"),
            "resource_timeout": 2 * self.wait,  # so that the deadline comes first
            "quiet": True,
        }
        log.info("Waiting for the DaskCluster %s.", manifest["metadata"]["name"])
        # Unset, it deletes only a cluster that it made. As shipped, it deletes any that it used.
        with starting("Kubernetes"), dask.config.set({"kubernetes.shutdown-on-close": None}):
            cluster = _with_deadline(self.wait)(**own | dict(self.options))
        with using(cluster, 1, self.wait, "See: kubectl describe pods"):
            yield

    def _from_image(self) -> dict[str, Any]:
        from dask_kubernetes.operator import make_cluster_spec

        manifest = make_cluster_spec(
            f"rmo-{uuid.uuid4().hex[:10]}",
            image=self.image,
            n_workers=2,
            resources=self.options.get("resources", {}),
            env=self.options.get("env", []),
            scheduler_service_type=self.options.get("scheduler_service_type", "ClusterIP"),
            idle_timeout=self.options.get("idle_timeout", _IDLE_SECONDS),
        )
        # It names `dask-scheduler` and `dask-worker`, which Dask no longer installs.
        for role in ("scheduler", "worker"):
            container = manifest["spec"][role]["spec"]["containers"][0]
            container.update(command=["dask", role], args=container["args"][1:])
        return manifest


def _with_deadline(seconds: float) -> Any:
    """KubeCluster by itself waits for ever for a pod that cannot be scheduled or pulled."""
    from dask_kubernetes.operator import KubeCluster

    class Timed(KubeCluster):
        async def _start(self) -> None:
            try:
                async with asyncio.timeout(seconds):
                    await super()._start()
            except TimeoutError:
                await self._close()
                raise TimeoutError(
                    f"{self.name} has no scheduler after {seconds:g} s. Check that the Dask "
                    "operator is running, and that the image can be pulled and its pods scheduled"
                ) from None

        async def _close(self, *arguments: Any, **options: Any) -> None:
            # Once it is asked to, the operator can take minutes to delete a cluster.
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await super()._close(*arguments, **options)

    return Timed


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
