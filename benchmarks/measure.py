"""Timing, peak memory, and the row that a benchmark reports."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Size = Literal["smoke", "full"]
DATA = Path(os.environ.get("RMO_TEST_DATA", "../shared/data")).resolve()

# A child's peak memory starts from its parent's, so a small process stands between them.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float | None = None


@dataclass(frozen=True)
class Figure:
    work: str
    cost: Cost
    baseline: str = ""  # what it is compared with, measured in the same run
    baseline_seconds: float | None = None
    target: str = ""


def time_call(call: Callable[[], object], repeats: int = 1) -> Cost:
    """The quickest of `repeats` calls."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return Cost(min(seconds))


def time_process(*command: object, repeats: int = 1) -> Cost:
    """The wall time and peak memory of the quickest of `repeats` whole processes."""
    costs = []
    for _ in range(repeats):
        watched = [sys.executable, "-c", _WATCHER, *map(str, command)]
        done = subprocess.run(watched, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        seconds, kibibytes = map(float, done.stdout.split())
        costs.append(Cost(seconds, kibibytes * 1024 / 1e9))
    return min(costs, key=lambda cost: cost.seconds)


def time_rmo(*arguments: object, repeats: int = 1) -> Cost:
    return time_process(sys.executable, "-m", "rmo_dask", *arguments, repeats=repeats)
