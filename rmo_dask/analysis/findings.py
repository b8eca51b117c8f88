"""What the results of analyses have in common."""

import logging
from dataclasses import dataclass, fields
from html import escape
from pathlib import Path

import pandas as pd

from rmo_dask.runtime.tables import write_table

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Tidy tables, with a summary as their `str`."""

    design: str  # a sentence
    warnings: tuple[str, ...]

    def tables(self) -> dict[str, pd.DataFrame]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, pd.DataFrame)}

    def write(self, folder: Path) -> None:
        """A TSV for each table, empty ones too, so that none is left from an earlier run."""
        for name, table in self.tables().items():
            write_table(table, folder / f"{name}.tsv")
        (folder / "summary.txt").write_text(f"{self!r}\n", encoding="utf-8")

    def __str__(self) -> str:
        return self.design

    def __repr__(self) -> str:
        lines = [str(self), "", *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(lines).rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre><p>Tables: {', '.join(self.tables())}.</p>"


def warn(warnings: list[str], message: str) -> None:
    """Log a warning now, and keep it for the result."""
    log.warning("%s", message)
    warnings.append(message)


def aligned(rows: list[list[str]]) -> list[str]:
    """Rows of cells as lines of even columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
