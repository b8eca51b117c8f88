"""HTML from templates. Text is always escaped, and a page loads nothing from elsewhere."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, Self

import jinja2
import pandas as pd

from rmo_dask import __version__
from rmo_dask.models.base import RESEARCH_USE
from rmo_dask.report.wording import BLANK, cell, percent, score
from rmo_dask.runtime.errors import counted

REPORT = "report.html"
TEMPLATES = Path(__file__).with_name("templates")
_NUMBER = re.compile(rf"{BLANK}?|-?\d[\d,.%e\s()–-]*")


@dataclass(frozen=True)
class Table:
    """Cells as they are shown, for the `table` macro."""

    headings: list[str]
    rows: list[tuple[str, ...]]
    numeric: list[bool]  # for each column
    omitted: int = 0  # rows

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        most: int | None = None,
        formats: Mapping[str, Callable[[Any], str]] | None = None,
    ) -> Self:
        """The first `most` rows, with column names as headings."""
        columns = list(zip(*frame.iloc[:most].to_numpy(object).tolist(), strict=True))
        cells = [
            list(map((formats or {}).get(name, cell), column))
            for name, column in zip(frame, columns, strict=False)
        ]
        return cls(
            [sentence(str(name).replace("_", " ")) for name in frame],
            list(zip(*cells, strict=True)),
            [all(map(_NUMBER.fullmatch, texts)) and any(texts) for texts in cells],
            0 if most is None else max(len(frame) - most, 0),
        )

    def headed(self, headings: list[str]) -> Self:
        return replace(self, headings=headings)


def sentence(text: str) -> str:
    """With a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]


def svg_address(svg: bytes) -> str:
    """For an `img`, in which a picture's ids stay its own and its scripts cannot run."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


@cache
def environment(*folders: Path) -> jinja2.Environment:
    """Templates in `folders` can extend base.html and import parts.html."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pages.filters.update(
        percent=percent, sentence=sentence, counted=counted, cell=cell, score=score
    )
    pages.globals.update(version=__version__, research_use=RESEARCH_USE, today=date.today)
    return pages


def render(template: str, **values: Any) -> str:
    return environment().get_template(template).render(values)


def write_page(path: Path, html: str) -> None:
    # A name taken from a file's own may hold bytes that are not text.
    path.write_text(html, encoding="utf-8", errors="replace")
