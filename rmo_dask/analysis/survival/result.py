"""What a survival analysis finds, as tidy tables."""

from dataclasses import dataclass

import pandas as pd

from rmo_dask.analysis.findings import Findings, aligned

LOG_RANK = "log-rank"


@dataclass(frozen=True, eq=False, repr=False)
class Survival(Findings):
    """Times are in the unit of the time column. `low` and `high` bound a 95% interval."""

    by: str  # the column of the groups, or "call"
    time: str  # the column of the times
    unit: tuple[str, float]  # the name and length of the unit that suits an axis
    groups: pd.DataFrame  # group, patients, events, median, median_low, median_high, expected
    curves: pd.DataFrame  # group, time, at_risk, events, censored, survival, low, high
    at_risk: pd.DataFrame  # group, time, at_risk, survival, low, high; at round times
    tests: pd.DataFrame  # test, term, chi_squared, df, p_value
    pairwise: pd.DataFrame  # group_a, group_b, chi_squared, p_value, fdr
    hazards: pd.DataFrame  # cox.HAZARD_COLUMNS; a number's ratio is for one unit more
    patients: pd.DataFrame  # patient, sample, group, time, event
    left_out: pd.DataFrame  # sample, patient, reason

    def __str__(self) -> str:
        rows = [[self.by, "patients", "events", f"median {self.time} (95% interval)"]]
        for row in self.groups.to_dict("records"):
            median, low, high = (_time(row[f"median{end}"]) for end in ("", "_low", "_high"))
            rows.append(
                [row["group"], f"{row['patients']:,}", f"{row['events']:,}"]  # noqa: RUF005
                + [f"{median} ({low} to {high})"]
            )
        tests = [
            [test, term, f"chi-squared {statistic:.2f} on {df} df", p_text(p)]
            for test, term, statistic, df, p in self.tests.dropna().itertuples(index=False)
        ]
        return "\n".join([self.design, "", *aligned(rows), "", *aligned(tests)]).rstrip()


def p_text(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.2g}"


def _time(value: float) -> str:
    return "not reached" if pd.isna(value) else f"{value:g}"
