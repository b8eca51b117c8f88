"""The pair engine on the whole 450K array, on threads and on worker processes."""

from dataclasses import dataclass
from pathlib import Path

from distributed import Client, LocalCluster, Worker

from benchmarks.cohorts import dense_seconds, probes_of, simulated_store
from benchmarks.measure import Cost, Figure, Size, time_rmo

CLASSES = ("glioma", "breast")


@dataclass(frozen=True)
class ClusterRun:
    cost: Cost
    load: str  # tasks, their time, and the bytes moved between workers


def run(size: Size, scratch: Path) -> list[Figure]:
    probes = probes_of("450k", size)
    return measure(simulated_store(scratch, probes, seed=0), len(probes), scratch)


def measure(store: Path, probes: int, scratch: Path) -> list[Figure]:
    pairs = ("pairs", store, "--between", *CLASSES, "--out", scratch / "out.parquet", "--overwrite")
    train = ("train", store, "--out", scratch / "model", "--overwrite")
    # D first: starting workers sets OMP_NUM_THREADS=1 here, which would leave it one core.
    d_of_two, d = dense_seconds(probes, CLASSES), dense_seconds(probes)
    threads, trained = time_rmo(*pairs), time_rmo(*train)
    one, two = (_on_workers(count, "8 GB", pairs) for count in (1, 2))
    spilling = _on_workers(2, "2.5 GB", train)
    return [
        Figure("`rmo pairs`, glioma and breast, to Parquet", threads, "D", d_of_two, "30×, 4 GB"),
        Figure("`rmo train`, all samples", trained, "D", d, "20×, 6 GB"),
        Figure(
            f"`rmo pairs` on two workers ({two.load})", two.cost, "one", one.cost.seconds, "1.7×"
        ),
        Figure("The same", two.cost, "two threads", threads.seconds, "0.83×"),
        Figure(
            f"`rmo train` on two workers of 2.5 GB each ({spilling.load})",
            spilling.cost,
            "two threads",
            trained.seconds,
            "completes, under 100,000 tasks",
        ),
    ]


def _on_workers(count: int, memory: str, command: tuple[object, ...]) -> ClusterRun:
    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=memory,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        seconds = time_rmo(*command, "--scheduler", cluster.scheduler_address).seconds
        tasks, busy, moved = map(sum, zip(*client.run(_totals).values(), strict=True))
    return ClusterRun(
        Cost(seconds), f"{tasks:,} tasks, {busy:.0f} core-seconds, {moved / 1e9:.2f} GB moved"
    )


def _totals(dask_worker: Worker) -> tuple[int, float, int]:
    busy = sum(
        seconds
        for key, seconds in dask_worker.digests_total.items()
        if key[0] == "execute" and key[-2] == "thread-cpu"
    )
    return dask_worker.state.executed_count, busy, dask_worker.transfer_outgoing_bytes_total
