"""The options of every command that reads files."""

from collections.abc import Mapping
from dataclasses import dataclass

from rmo_dask.runtime.locations import Location


@dataclass(frozen=True)
class ReadOptions:
    samples: Location | None = None  # a sample sheet
    label_column: str | None = None
    label_map: Mapping[str, str] | None = None
    annotation: Location | None = None
    genome: str | None = None  # the build of bedMethyl files
