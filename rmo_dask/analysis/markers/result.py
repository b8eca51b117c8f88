"""Each class's markers, as tidy tables."""

from dataclasses import dataclass

import pandas as pd

from rmo_dask.analysis.findings import Findings, aligned
from rmo_dask.runtime.errors import listing


@dataclass(frozen=True, eq=False, repr=False)
class Markers(Findings):
    scale: str  # of the levels
    markers: pd.DataFrame  # ranking.COLUMNS
    pair_counts: pd.DataFrame  # feature, class, against, pairs, net
    levels: pd.DataFrame  # sample, label, then the leading markers: what the heat map shows
    boxes: pd.DataFrame  # feature, label, samples, low, q1, median, q3, high
    correlations: pd.DataFrame  # correlation.COLUMNS
    enrichment: pd.DataFrame  # enrichment.COLUMNS

    def __str__(self) -> str:
        rows = [["class", "markers", "the best"]]
        for label, own in self.markers.groupby("class"):
            best = map(with_gene, own["feature"][:3], own["gene"][:3])
            rows.append([str(label), f"{len(own):,}", listing(best)])
        lines = [self.design, "", *aligned(rows), ""]
        for name, table in (("correlations", self.correlations), ("gene sets", self.enrichment)):
            if len(table):
                lines.append(f"With FDR under 0.05: {(table['fdr'] < 0.05).sum():,} {name}.")
        return "\n".join(lines).rstrip()


def with_gene(feature: str, genes: str) -> str:
    return f"{feature} ({genes.partition(';')[0]})" if genes else feature
