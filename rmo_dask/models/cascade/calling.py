"""When the cascade's answer is a call.

A list holds pairs that nearly every tumour of either class orders in that class's way. So a true
member agrees with its class in every list that involves it, and any class is ruled out by
disagreement in its own lists. What a sample lacks, in probes or in reads, is sampling error on
those agreements.
"""

from dataclasses import dataclass

import numpy as np

from rmo_dask.models.cascade.plan import NOBODY, Plan
from rmo_dask.models.cascade.votes import Votes
from rmo_dask.models.metrics import wilson_low

LEAST_PAIRS = 5  # of each gate list, unless that is half of the list
SCORE_ERRORS = 1.0  # standard errors taken off an agreement
DUEL_ERRORS = 1.64  # and off the vote of one list, when it alone rules a rival out
LIST_CORRELATION = 0.25  # between the errors of two lists, which share hubs
# Even on a whole array one hub can be out of place, so a contest never counts as error-free.
LEAST_DOUBT = 0.25
OUTLYING = 0.05  # the share of a class's own tumours that lie below its limit
SHALLOW = 0.7  # the reliability below which a reason mentions the reads

_TINY = 1e-9


def call_threshold(plan: Plan) -> float:
    """The least score. Members agree about as often as the lists' threshold, so it follows that."""
    return round(float(np.clip(plan.threshold - 0.05, 0.6, 0.87)), 4)


def class_limit(agreements: np.ndarray, members: int) -> float:
    """The least agreement with a class, from that of its own training tumours.

    With few lists, a tumour of an unknown tissue often passes the threshold, but agrees less than
    members do. The lists were chosen on these tumours, so there is a margin: by the rule of three,
    an order that held in n tumours may fail in 3 / n of new ones.
    """
    return np.floor(100 * (np.quantile(agreements, OUTLYING) - 3 / members)) / 100


@dataclass(frozen=True)
class Verdicts:
    path: np.ndarray  # steps × samples, as `Plan.walk` gives
    agreement: np.ndarray  # samples × classes
    scores: np.ndarray
    reasons: list[str]  # "" for a call


@dataclass(frozen=True)
class _Case:
    """What the rule knows of one sample."""

    best: int
    agreement: np.ndarray  # for each class
    scores: np.ndarray
    standing: np.ndarray  # the rivals that are not ruled out
    pairs: np.ndarray  # for each list
    thin: np.ndarray
    for_best: np.ndarray  # the winner's share, or NaN in a list that does not involve it


def judge(
    plan: Plan, sizes: np.ndarray, votes: Votes, threshold: float, limits: np.ndarray | None = None
) -> Verdicts:
    """`sizes` is the length of each whole list, and `limits` has each `class_limit`."""
    path = plan.walk(votes)
    best = path[-1]
    shares = np.nan_to_num(np.stack(votes.shares()))
    for_best = np.select([end == best[:, None] for end in plan.ends], list(shares), np.nan)
    worth = np.maximum(votes.independent * votes.reliability, _TINY)
    # The share of a list's probes that was seen is about the root of the share of its pairs.
    unseen = 1 - votes.reliability * np.sqrt(votes.pairs / sizes)

    agreement, variance = _pooled(plan, shares, worth, unseen / worth)
    scores = wilson_low(agreement, variance, SCORE_ERRORS)
    doubt = np.maximum(unseen, LEAST_DOUBT) / worth
    standing = _close(best, *_pooled(plan, shares, worth, doubt)) & ~_beaten(plan, for_best, doubt)
    thin = _thin(plan, sizes, votes) | (~np.isnan(for_best) & (votes.pairs == 0))

    cases = map(_Case, best, agreement, scores, standing, votes.pairs, thin, for_best)
    least = np.maximum(threshold, np.zeros(len(plan.classes)) if limits is None else limits)
    reasons = (_reason(case, plan, sizes, threshold, least[case.best]) for case in cases)
    shallow = votes.reliability.min(axis=1) < SHALLOW
    worded = [
        f"low read depth; {reason}" if reason and few_reads else reason
        for reason, few_reads in zip(reasons, shallow, strict=True)
    ]
    return Verdicts(path, agreement, scores, worded)


def _reason(case: _Case, plan: Plan, sizes: np.ndarray, threshold: float, limit: float) -> str:
    if case.best == NOBODY:
        return "too few probes: no pair of the cascade's first step was measured"
    label, agreed, score = (
        plan.classes[case.best],
        case.agreement[case.best],
        case.scores[case.best],
    )
    if case.thin.any():
        column = np.flatnonzero(case.thin)[case.pairs[case.thin].argmin()]
        return _too_few(plan.names[column], case.pairs[column], sizes[column])
    if agreed < limit:
        return f"low agreement with {label}: {_below(agreed)}, and a call needs {limit:g}"
    if (share := np.nanmin(case.for_best)) <= 0.5:
        name = plan.names[np.nanargmin(case.for_best)]
        return f"the lists disagree: {label} has only {share:.0%} of the {name} pairs"
    if score < threshold:
        return (
            f"too few probes to be sure of {label}: agreement is {agreed:.2f}, "
            f"but may be as low as {_below(score)}, and a call needs {threshold:g}"
        )
    if case.standing.any():
        rival = np.where(case.standing, case.agreement, -1).argmax()
        return f"cannot tell {label} from {plan.classes[rival]}"
    return ""


def _thin(plan: Plan, sizes: np.ndarray, votes: Votes) -> np.ndarray:
    """The gate lists (samples × lists) of which too little was seen for their class to contend."""
    gate = np.isin(np.arange(len(sizes)), plan.columns(0))
    spread = (votes.pairs >= LEAST_PAIRS) & (votes.independent > 1)
    return gate & ~spread & (2 * votes.pairs < sizes)


def _pooled(
    plan: Plan, shares: np.ndarray, worth: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The agreement with each class over its lists, and its variance: samples × classes.

    A list weighs by the inverse of how much it varies between members, which is set by its
    threshold, plus how much it varies by sampling. Variances are in units of p(1 - p).
    """
    stable = np.minimum(list(plan.lists.values()), 0.99)
    weight = 1 / ((1 - stable) ** 2 + stable * (1 - stable) / worth)

    def by_class(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
        # Summed list by list, because a matrix product's rounding depends on the batch's size.
        total = np.zeros((len(worth), len(plan.classes)))
        for end, terms in zip(plan.ends, (first, first if second is None else second), strict=True):
            np.add.at(total.T, end, terms.T)
        return total

    total = by_class(weight)
    apart = by_class(weight**2 * variance)
    together = by_class(weight * np.sqrt(variance)) ** 2
    return (
        np.clip(by_class(*(weight * shares)) / total, 0, 1),
        ((1 - LIST_CORRELATION) * apart + LIST_CORRELATION * together) / total**2,
    )


def _close(best: np.ndarray, agreement: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The rivals (samples × classes) whose agreement is not clearly below the winner's."""
    rows = np.arange(len(best))
    floor = wilson_low(agreement, variance, SCORE_ERRORS)[rows, best]
    close = 1 - wilson_low(1 - agreement, variance, SCORE_ERRORS) >= floor[:, None]
    close[rows, best] = False
    return close


def _beaten(plan: Plan, for_best: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Samples × classes: both classes of each list that the winner clearly won."""
    beaten = np.zeros((len(for_best), len(plan.classes)), bool)
    rows, won = np.nonzero(wilson_low(for_best, variance, DUEL_ERRORS) > 0.5)
    beaten[rows, plan.ends[:, won]] = True
    return beaten


def _too_few(name: str, pairs: int, size: int) -> str:
    found = f"only {pairs:,}" if pairs else "none"
    hub = ", and they all share one probe" if pairs >= LEAST_PAIRS else ""
    return f"too few probes: {found} of the {size:,} {name} pairs could be compared{hub}"


def _below(share: float) -> str:
    """Rounded down, so that a miss never reads as the threshold itself."""
    return f"{np.floor(share * 100) / 100:.2f}"
