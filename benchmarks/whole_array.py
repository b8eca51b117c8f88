"""The pair engine on the whole 450K array, on threads and on worker processes."""

from pathlib import Path

from distributed import LocalCluster

from benchmarks.cohorts import dense_seconds, probes_of, simulated_store
from benchmarks.measure import Cost, Figure, Size, time_rmo

CLASSES = ("glioma", "breast")


def run(size: Size, scratch: Path) -> list[Figure]:
    probes = probes_of("450k", size)
    store = simulated_store(scratch, probes, seed=0)
    out = ("--out", scratch / "pairs.parquet", "--overwrite")
    pairs = ("pairs", store, "--between", *CLASSES, *out)
    threads = time_rmo(*pairs, repeats=2 if size == "full" else 1)
    trained = time_rmo("train", store, "--out", scratch / "model")
    one, two = (_on_workers(count, pairs) for count in (1, 2))
    d_of_two, d = dense_seconds(len(probes), CLASSES), dense_seconds(len(probes))
    return [
        Figure("`rmo pairs`, glioma and breast, to Parquet", threads, "D", d_of_two, "30×, 4 GB"),
        Figure("`rmo train`, all samples", trained, "D", d, "20×, 6 GB"),
        Figure("`rmo pairs` on two workers", two, "one worker", one.seconds, "1.7×"),
        Figure("`rmo pairs` on two workers", two, "two threads", threads.seconds, "0.83×"),
    ]


def _on_workers(count: int, command: tuple[object, ...]) -> Cost:
    with LocalCluster(
        n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        return Cost(time_rmo(*command, "--scheduler", cluster.scheduler_address).seconds)
