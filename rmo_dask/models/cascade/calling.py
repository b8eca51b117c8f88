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

LEAST_PAIRS = 5  # of each gate list, unless that is half of the list
SCORE_ERRORS = 1.0  # standard errors taken off an agreement
DUEL_ERRORS = 1.64  # and off the vote of one list, when it alone rules a rival out
LIST_CORRELATION = 0.25  # between the errors of two lists, which share hubs
# Even on a whole array one hub can be out of place, so a contest never counts as error-free.
LEAST_DOUBT = 0.25
SHALLOW = 0.7  # the reliability below which a reason mentions the reads

_TINY = 1e-9


def call_threshold(plan: Plan) -> float:
    """The least score. Members agree about as often as the lists' threshold, so it follows that."""
    return round(float(np.clip(plan.threshold - 0.08, 0.6, 0.87)), 4)


@dataclass(frozen=True)
class Verdicts:
    path: np.ndarray  # steps × samples, as `Plan.walk` gives
    scores: np.ndarray  # samples × classes
    reasons: list[str]  # "" for a call


def judge(plan: Plan, sizes: np.ndarray, votes: Votes, threshold: float) -> Verdicts:
    """`sizes` is the length of each whole list."""
    path = plan.walk(votes)
    best = path[-1]
    rows = np.arange(len(best))
    shares = np.nan_to_num(np.stack(votes.shares()))
    worth = np.maximum(votes.independent * votes.reliability, _TINY)
    # The share of a list's probes that was seen is about the root of the share of its pairs.
    unseen = 1 - votes.reliability * np.sqrt(votes.pairs / sizes)
    doubt = np.maximum(unseen, LEAST_DOUBT) / worth

    agreement, variance = _pooled(plan, shares, worth, unseen / worth)
    scores = _lower_bound(agreement, variance, SCORE_ERRORS)

    is_first, is_second = (end == best[:, None] for end in plan.ends)
    own = is_first | is_second
    for_best = np.where(is_first, *shares)
    standing = _standing(plan, best, shares, worth, doubt)
    at, won = np.nonzero(own & (_lower_bound(for_best, doubt, DUEL_ERRORS) > 0.5))
    standing[at, plan.ends[0, won]] = standing[at, plan.ends[1, won]] = False

    gate = np.isin(np.arange(len(sizes)), plan.columns(0))
    spread = (votes.pairs >= LEAST_PAIRS) & (votes.independent > 1)
    thin = (gate & ~spread & (2 * votes.pairs < sizes)) | (own & (votes.pairs == 0))
    lost = own & (for_best <= 0.5)

    def reason(row: int) -> str:
        if best[row] == NOBODY:
            return "too few probes: no pair of the cascade's first step was measured"
        label, score = plan.classes[best[row]], scores[row, best[row]]
        if thin[row].any():
            column = np.flatnonzero(thin[row])[votes.pairs[row, thin[row]].argmin()]
            return _too_few(plan.names[column], votes.pairs[row, column], sizes[column])
        if (agreed := agreement[row, best[row]]) < threshold:
            return f"low agreement with {label}: {_below(agreed)}, and a call needs {threshold:g}"
        if lost[row].any():
            column = lost[row].argmax()
            return (
                f"the lists disagree: {label} has only {for_best[row, column]:.0%} "
                f"of the {plan.names[column]} pairs"
            )
        if score < threshold:
            return (
                f"too few probes to be sure of {label}: agreement is {agreed:.2f}, "
                f"but may be as low as {_below(score)}, and a call needs {threshold:g}"
            )
        if standing[row].any():
            rival = np.where(standing[row], agreement[row], -1).argmax()
            return f"cannot tell {label} from {plan.classes[rival]}"
        return ""

    shallow = (votes.reliability < SHALLOW).any(axis=1)
    reasons = [
        f"low read depth; {text}" if text and shallow[row] else text
        for row, text in zip(rows, map(reason, rows), strict=True)
    ]
    return Verdicts(path, scores, reasons)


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


def _standing(
    plan: Plan, best: np.ndarray, shares: np.ndarray, worth: np.ndarray, doubt: np.ndarray
) -> np.ndarray:
    """The rivals (samples × classes) whose agreement is not clearly below the winner's."""
    agreement, variance = _pooled(plan, shares, worth, doubt)
    rows = np.arange(len(best))
    floor = _lower_bound(agreement, variance, SCORE_ERRORS)[rows, best]
    standing = 1 - _lower_bound(1 - agreement, variance, SCORE_ERRORS) >= floor[:, None]
    standing[rows, best] = False
    return standing


def _lower_bound(share: np.ndarray, variance: np.ndarray, errors: float) -> np.ndarray:
    """Wilson's bound for 1 / `variance` trials, which stays cautious when a few are unanimous."""
    half = errors**2 * variance / 2
    # The lower root of Wilson's quadratic, in the form that loses no digits.
    upper = share + half + np.sqrt(2 * half * share * (1 - share) + half**2)
    return share**2 / np.maximum(upper, _TINY)


def _too_few(name: str, pairs: int, size: int) -> str:
    found = f"only {pairs:,}" if pairs else "none"
    hub = ", and they all share one probe" if pairs >= LEAST_PAIRS else ""
    return f"too few probes: {found} of the {size:,} {name} pairs could be compared{hub}"


def _below(share: float) -> str:
    """Rounded down, so that a miss never reads as the threshold itself."""
    return f"{np.floor(share * 100) / 100:.2f}"
