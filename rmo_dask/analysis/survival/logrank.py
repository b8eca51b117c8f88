"""Log-rank tests. The risk sets are counted once, since 31 groups make 465 pairs."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats


@dataclass(frozen=True)
class RiskSets:
    """Groups × the distinct times of events."""

    groups: list[str]
    at_risk: np.ndarray
    events: np.ndarray

    @classmethod
    def of(cls, patients: pd.DataFrame) -> "RiskSets":
        times = np.unique(patients["time"][patients["event"] == 1])
        groups, at_risk, events = [], [], []
        for group, rows in patients.groupby("group"):
            deaths = np.searchsorted(times, rows["time"][rows["event"] == 1])
            groups.append(group)
            at_risk.append(len(rows) - np.searchsorted(np.sort(rows["time"]), times))
            events.append(np.bincount(deaths, minlength=len(times)))
        return cls(groups, np.array(at_risk, float), np.array(events, float))

    def expected(self) -> np.ndarray:
        """Each group's events, if all had one hazard."""
        return (self.at_risk / self.at_risk.sum(axis=0)) @ self.events.sum(axis=0)

    def test(self, rows: list[int] | slice = slice(None)) -> tuple[float, int, float]:
        """Chi-squared, its degrees of freedom and p; NaN if no event can tell the groups apart."""
        at_risk, events = self.at_risk[rows], self.events[rows]
        total, deaths = np.maximum(at_risk.sum(axis=0), 1), events.sum(axis=0)
        shares = at_risk / total
        weighted = shares * deaths * (total - deaths) / np.maximum(total - 1, 1)
        variance = np.diag(weighted.sum(axis=1)) - weighted @ shares.T
        excess = events.sum(axis=1) - shares @ deaths
        # A group that was never at risk beside another adds no degree of freedom.
        sizes, axes = np.linalg.eigh(variance)
        informative = sizes > 1e-9
        if not informative.any():
            return np.nan, 0, np.nan
        statistic = ((excess @ axes)[informative] ** 2 / sizes[informative]).sum()
        return statistic, int(informative.sum()), stats.chi2.sf(statistic, informative.sum())

    def pairwise(self) -> pd.DataFrame:
        """Every two groups, with Benjamini and Hochberg's false discovery rate."""
        rows = [
            (self.groups[a], self.groups[b], *self.test([a, b])[::2])
            for a, b in combinations(range(len(self.groups)), 2)
        ]
        table = pd.DataFrame(rows, columns=["group_a", "group_b", "chi_squared", "p_value"])
        tested = table["p_value"].dropna().astype(float)
        return table.assign(fdr=pd.Series(stats.false_discovery_control(tested), tested.index))
