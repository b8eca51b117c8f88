"""What a step wrote, read back and shown as part of a page."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from markupsafe import Markup

from rmo_dask.models.load import load_model
from rmo_dask.report.batch import INDEX, listed
from rmo_dask.report.card import about_model
from rmo_dask.report.pages import REPORT, render, svg_address
from rmo_dask.report.validation import TABLES, validation_sections
from rmo_dask.runtime.locations import filesystem, is_url
from rmo_dask.runtime.tables import is_parquet, separator

_MOST_ROWS = 50
_MOST_PLOTS = 8
_MOST_NESTED = 3  # plots of a subfolder, which holds one for each sample
_TEXT = ["method", "other", "sample", "label", "cohort", "call", "best", "reason", "status"]
_TEXT += ["figure", "note", "held_out", "absent_classes"]


@dataclass(frozen=True)
class Output:
    """A file, or a folder and the files that a step wrote in it."""

    location: str
    files: Sequence[str] = ()

    def place(self, name: str = "") -> str:
        return f"{self.location}/{name}" if name else self.location

    def read(self, name: str = "") -> bytes:
        fs, path = filesystem(self.place(name))
        return fs.cat_file(path)

    def table(self, name: str = "") -> pd.DataFrame:
        """Text stays text, even a sample named 007 or NA."""
        path, content = Path(self.place(name)), io.BytesIO(self.read(name))
        if is_parquet(path):
            return pd.read_parquet(content)
        packing = "gzip" if path.suffix == ".gz" else None
        texts = dict.fromkeys(_TEXT, str)
        return pd.read_csv(content, sep=separator(path), converters=texts, compression=packing)

    def plots(self) -> dict[str, bytes]:
        names = [name for name in self.files if name.endswith(".svg") and "/" not in name]
        return {name.removesuffix(".svg"): self.read(name) for name in names}

    def link(self, page_folder: str, name: str = "") -> str:
        """Relative, so that the folders can move together. Empty unless both are local."""
        if is_url(self.location) or is_url(page_folder):
            return ""
        return quote(
            Path(os.path.relpath(self.place(name), page_folder)).as_posix(), errors="ignore"
        )


@dataclass(frozen=True)
class Made:
    """One step's outputs by argument, what it returned, and the folder of the page."""

    outputs: Mapping[str, Output]
    result: Mapping[str, Any]
    page_folder: str


def chapter(kind: str, made: Made) -> Markup:
    """HTML for the outputs of a step of this kind, under headings of level 3."""
    return _CHAPTERS.get(kind, overview)(made)


def _validation(made: Made) -> Markup:
    out = made.outputs["out"]
    tables = {name: out.table(f"{name}.tsv") for name in TABLES}
    sections = validation_sections(made.result.get("design", ""), (), tables, out.plots(), 3)
    return (
        _shown(
            link=out.link(made.page_folder, REPORT),
            link_text="Open this validation on its own page",
        )
        + sections
    )


def _training(made: Made) -> Markup:
    return about_model(load_model(made.outputs["out"].location), level=3)


def _predictions(made: Made) -> Markup:
    pages = made.outputs.get("report")
    index = pages.link(made.page_folder, INDEX) if pages else ""
    rows = listed(made.outputs["out"].table()) if "out" in made.outputs else []
    for row in rows:
        row["link"] = pages.link(made.page_folder, row["file"]) if pages else ""
    return _shown(samples=rows, link=index, link_text="Every sample’s report")


def overview(made: Made) -> Markup:
    """The summary and plots of any step that fills a folder."""
    out = made.outputs.get("out", Output(""))
    summary = out.read("summary.txt").decode() if "summary.txt" in out.files else ""
    names = [name for name in out.files if name.endswith(".svg")]
    nested = [name for name in names if "/" in name]
    chosen = [name for name in names if "/" not in name][:_MOST_PLOTS] + nested[:_MOST_NESTED]
    return _shown(
        summary=summary.partition("\nWarning: ")[0].strip(),  # the page has the step's warnings
        plots={Path(name).stem: svg_address(out.read(name)) for name in chosen},
        unshown=len(names) - len(chosen),
        link=out.link(made.page_folder, REPORT) if REPORT in out.files else "",
        link_text="The whole report",
    )


def _shown(**parts: Any) -> Markup:
    blank = dict.fromkeys(("samples", "link", "summary", "plots", "unshown"), "")
    return Markup(render("chapter.html", most=_MOST_ROWS, **blank | parts))


_CHAPTERS: dict[str, Callable[[Made], Markup]] = {
    "validate": _validation,
    "train": _training,
    "predict": _predictions,
}
