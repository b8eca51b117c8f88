"""A tour of the product on simulated data. It needs no network."""

import itertools
import logging
import shlex
from pathlib import Path

import pandas as pd

from rmo_dask.runtime.errors import InputError
from rmo_dask.runtime.locations import Location, is_url, redact
from rmo_dask.steps.demo_files import STRANGER, write_demo_files
from rmo_dask.steps.ingest import ingest
from rmo_dask.steps.predict import predict, readable
from rmo_dask.steps.train import train

log = logging.getLogger(__name__)

FOLDER = "rmo-demo"
SIMULATED = "All of the demo's data are simulated, so its results say nothing of real accuracy."


def demo(folder: Location | None = None) -> Path:
    """Simulate three studies, ingest them, train a model and predict for new patients.

    Returns the folder that was written: `folder` if it is new or empty, and otherwise a new
    folder inside it. Nothing is replaced.
    """
    root = _fresh_folder(folder)
    log.info("%s\nWriting three simulated studies to %s.", SIMULATED, root / "files")
    files = write_demo_files(root / "files")
    (root / "README.txt").write_text(f"Made by `rmo demo`. {SIMULATED}\n")
    store, model, table = root / "store", root / "model.rmo", root / "predictions.tsv"

    _announce(
        "ingest", files.studies, store=store, samples=files.sheet, annotation=files.annotation
    )
    ingest([files.studies], store=store, samples=files.sheet, annotation=files.annotation)
    _announce("train", store, out=model)
    train(store, out=model)
    _announce("predict", files.patients, model=model, out=table)
    predict([files.patients], model=model, out=table)

    print(readable(pd.read_csv(table, sep="\t").fillna({"best": "", "reason": ""})))
    print(f"\nEach sample's name says what it is. No study had {STRANGER} tumours.\n{SIMULATED}")
    print(f"The files, store, model and predictions are in {root}")
    return root


def _fresh_folder(folder: Location | None) -> Path:
    if folder is not None and is_url(folder):
        raise InputError(f"{redact(folder)} is a URL. The demo writes to a local folder.")
    parent = Path(folder or ".")
    if parent.is_file():
        raise InputError(f"{parent} is a file. Name a folder for the demo to write into.")
    parent.mkdir(parents=True, exist_ok=True)
    if folder is not None and not any(parent.iterdir()):
        return parent
    names = itertools.chain([FOLDER], (f"{FOLDER}-{number}" for number in itertools.count(2)))
    root = next(parent / name for name in names if not (parent / name).exists())
    root.mkdir()
    return root


def _announce(command: str, target: Path, **options: object) -> None:
    """Show the command that does what comes next."""
    flags = [text for name, value in options.items() for text in (f"--{name}", str(value))]
    log.info("\n$ %s", shlex.join(["rmo", command, str(target), *flags]))
