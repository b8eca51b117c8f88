"""The readers' messages, as someone at the page should see them. None of them is logged."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

LACKS_ANNOTATION = "This server does not have the probe annotation of every array"

# Advice about options, which the page and the API do not have.
_REWORDED = {
    r"Give --genome hg38 or --genome hg19\.": "Choose its genome: hg38 or hg19.",
    r"Name a (\w+) model with --model;.*": r"Choose a \1 model, if this server has one.",
    r" For another methylation array, give its manifest as --annotation\.": "",
    r"Give the data files, and a sheet with --samples\.": "Send the data files with them.",
    r"put (.*) beside it\.": r"send \1 with it.",
    r"the genome of --annotation": "the genome of this server's annotation",
}


@dataclass(frozen=True)
class Wording:
    folder: Path  # of the upload
    annotation: str | None

    def __call__(self, message: object) -> str:
        text = str(message).replace(f"{self.folder}{os.sep}", "")
        if self.annotation:
            text = text.replace(self.annotation, "this server's annotation")
        for advice, replacement in _REWORDED.items():
            text = re.sub(advice, replacement, text)
        return text


class _Collector(logging.Handler):
    def __init__(self, wording: Wording) -> None:
        super().__init__()
        self.wording = wording
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if not record.name.startswith("rmo_dask.sources"):
            text = self.wording(record.getMessage())
        elif record.levelno >= logging.WARNING:  # these name the server's folders
            text = f"{LACKS_ANNOTATION}, so it may have left out some CpGs or gene names."
        else:
            return
        if text not in self.messages:
            self.messages.append(text)


@contextmanager
def collected(wording: Wording) -> Iterator[list[str]]:
    """Whatever this process would log goes to the list instead."""
    log, collector = logging.getLogger("rmo_dask"), _Collector(wording)
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(collector)
    try:
        yield collector.messages
    finally:
        log.removeHandler(collector)
