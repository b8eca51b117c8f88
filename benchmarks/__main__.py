"""Run the speed benchmarks, and print a Markdown table for each topic."""

import argparse
import os
import pkgutil
import socket
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import DATA, Figure


def row(figure: Figure) -> str:
    cost, base = figure.cost, figure.baseline_seconds
    cells = (
        figure.work,
        f"{cost.seconds:.3g} s",
        f"{cost.gigabytes:.2f} GB" if cost.gigabytes else "",
        f"{figure.baseline}: {base:.3g} s" if base else "",
        f"{base / cost.seconds:.3g}×" if base else "",
        figure.target,
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help="module names; all of them by default")
    parser.add_argument("--smoke", action="store_true", help="small inputs, to show that it runs")
    arguments = parser.parse_args()
    os.environ.setdefault("RMO_DATA_DIR", str(DATA / "downloads"))
    closed = socket.socket()  # never listening, so that no figure includes a download
    closed.bind(("127.0.0.1", 0))
    os.environ["RMO_PINNED_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
    for name in arguments.topics or [n for n in names if not n.startswith(("_", "accuracy"))]:
        topic = import_module(f"benchmarks.{name}")
        if not arguments.topics and not hasattr(topic, "run"):
            continue
        # Starting a cluster limits threads through the environment, and must not slow the next.
        with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ):
            figures = topic.run("smoke" if arguments.smoke else "full", Path(scratch))
        print(f"\n### {name}\n\n| Work | Time | Peak memory | Baseline | Times faster | Target |")
        print("|---" * 6 + "|", *map(row, figures), sep="\n", flush=True)


if __name__ == "__main__":
    main()
