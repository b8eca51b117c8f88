"""Tables too large to hold, written a piece at a time."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from rmo_dask.runtime.tables import is_parquet, separator, spreadsheet_safe


def write_tables(tables: Iterable[pd.DataFrame], target: Path) -> int:
    """Write one or more tables as one, each while the next is made. Returns the number of rows."""
    pieces = iter(tables)
    first = next(pieces)
    rows = 0
    with ExitStack() as stack:
        if is_parquet(target):
            writer = stack.enter_context(parquet.ParquetWriter(target, _plain(first[:0]).schema))
            write = partial(_write_parquet, writer)
        else:
            sink = stack.enter_context(pa.output_stream(target))
            header = spreadsheet_safe(first[:0]).to_csv(sep=separator(target), index=False)
            sink.write(header.encode())
            write = partial(_write_text, sink, separator(target))
        background = stack.enter_context(ThreadPoolExecutor(1))
        pending = None
        for table in chain([first], pieces):
            if pending:
                pending.result()
            pending = background.submit(write, table)
            rows += len(table)
        if pending:
            pending.result()
    return rows


def _plain(table: pd.DataFrame) -> pa.Table:
    """With categories as strings, or each piece would carry all of their names."""
    columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    kinds = [pa.string() if pa.types.is_dictionary(kind) else kind for kind in columns.schema.types]
    return columns.cast(pa.schema(zip(columns.schema.names, kinds, strict=True)))


def _write_parquet(writer: Any, table: pd.DataFrame) -> None:
    writer.write_table(_plain(table))


def _write_text(sink: Any, delimiter: str, table: pd.DataFrame) -> None:
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style="none")
    csv.write_csv(_plain(spreadsheet_safe(table)), sink, options)
