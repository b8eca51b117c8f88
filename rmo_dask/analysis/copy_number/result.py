"""The copy number of a cohort, and its tables."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr

from rmo_dask.analysis.copy_number.profile import Profile, Skipped
from rmo_dask.runtime.errors import counted

_SEG_COLUMNS = {
    "sample": "ID",
    "chromosome": "chrom",
    "start": "loc.start",
    "end": "loc.end",
    "bins": "num.mark",
    "log2_ratio": "seg.mean",  # IGV takes the last column as the value
}


@dataclass(frozen=True, repr=False)
class CopyNumber:
    profiles: dict[str, Profile]  # in the cube's order, each at its own array's resolution
    skipped: tuple[Skipped, ...]
    bins: xr.Dataset  # log2_ratio(sample, bin) on the probes that all arrays share
    build: str

    def segments(self) -> pd.DataFrame:
        tables = {name: profile.segments for name, profile in self.profiles.items()}
        return pd.concat(tables, names=["sample"]).reset_index("sample").reset_index(drop=True)

    def seg_table(self) -> pd.DataFrame:
        """The segments as a .seg file has them."""
        table = self.segments().round(4)
        table["chromosome"] = "chr" + table["chromosome"].astype(str)
        return table.rename(columns=_SEG_COLUMNS)

    def samples(self) -> pd.DataFrame:
        """What each sample's profile rests on or, last, why it has none."""
        rows = [
            {
                "sample": name,
                "genome": self.build,
                "controls": len(profile.controls),
                "probes": profile.probes,
                "bins": profile.segments["bins"].sum(),
                "segments": len(profile.segments),
                "noise": round(profile.noise, 4),
                "skipped": "",
            }
            for name, profile in self.profiles.items()
        ]
        rows += [{"sample": left.sample, "skipped": left.reason} for left in self.skipped]
        counts = dict.fromkeys(("controls", "probes", "bins", "segments"), "Int64")
        return pd.DataFrame(rows).astype(counts)

    def __repr__(self) -> str:
        segments = sum(len(profile.segments) for profile in self.profiles.values())
        return (
            f"{counted(len(self.profiles), 'sample')}, {counted(segments, 'segment')}, "
            f"{counted(self.bins.sizes['bin'], 'shared bin')}. Genome build: {self.build}."
        )
