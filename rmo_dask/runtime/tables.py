"""Result tables as TSV, CSV or Parquet."""

from pathlib import Path
from typing import IO

import pandas as pd

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, target: Path | IO[str]) -> None:
    """Write without the index: Parquet or CSV if the file's suffix says so, and otherwise TSV.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    suffixes = [suffix.lower() for suffix in target.suffixes] if isinstance(target, Path) else []
    if suffixes[-1:] == [".parquet"]:
        table.to_parquet(target, index=False)
        return
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.copy()
    safe[text] = table[text].map(_as_text)
    safe.rename(columns=_as_text).to_csv(
        target, sep="," if ".csv" in suffixes[-2:] else "\t", index=False, lineterminator="\n"
    )


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
