"""Result tables as TSV, CSV or Parquet."""

from pathlib import Path
from typing import IO

import pandas as pd

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, target: Path | IO[str]) -> None:
    """Write without the index: Parquet or CSV if the file's suffix says so, and otherwise TSV."""
    if is_parquet(target):
        table.to_parquet(target, index=False)
    else:
        spreadsheet_safe(table).to_csv(
            target, sep=separator(target), index=False, lineterminator="\n"
        )


def is_parquet(target: Path | IO[str]) -> bool:
    return isinstance(target, Path) and target.suffix.lower() == ".parquet"


def separator(target: Path | IO[str]) -> str:
    name = target.name.lower() if isinstance(target, Path) else ""
    return "," if name.endswith((".csv", ".csv.gz")) else "\t"


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_as_text)
    for place, kind in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            safe.isetitem(place, table.iloc[:, place].map(_as_text, na_action="ignore"))
    return safe


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
