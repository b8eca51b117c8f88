import pandas as pd
import pytest

from rmo_dask.runner.retraining.gate import Limits, Scores, objections
from rmo_dask.runner.retraining.screening import contradiction

LIMITS = Limits(tolerance=0, call_tolerance=0.05, class_drop=0.2, least_accuracy=0.7)


def scores(large, small):
    """Right answers, right calls and wrong calls, of 90 samples of a and 10 of b."""
    columns = ["samples", "right", "right_calls", "wrong_calls"]
    return Scores(pd.DataFrame([(90, *large), (10, *small)], [*"ab"], columns), frozenset("ab"))


CURRENT = scores((80, 70, 2), (9, 8, 0))


@pytest.mark.parametrize(
    ("large", "small", "expected"),
    [
        ((80, 70, 2), (9, 8, 0), []),
        ((80, 65, 2), (9, 8, 0), []),
        ((79, 70, 2), (9, 8, 0), ["right answers fall from 89 to 88"]),
        ((85, 80, 3), (9, 8, 0), ["wrong calls rise from 2 to 3"]),
        ((80, 64, 0), (9, 8, 0), ["right calls fall from 78 to 72"]),
        ((88, 85, 0), (6, 6, 0), ["right answers for b fall from 9 to 6"]),
        ((88, 85, 0), (9, 5, 0), ["right calls for b fall from 8 to 5"]),
    ],
)
def test_each_way_of_being_worse_is_named(large, small, expected):
    assert objections(scores(large, small), CURRENT, [], LIMITS) == expected


def test_small_losses_do_not_add_up():
    forebear = scores((80, 74, 2), (9, 8, 0)).totals
    found = objections(scores((80, 66, 2), (9, 8, 0)), CURRENT, [forebear], LIMITS)
    assert found == ["right calls fall from 82 to 74"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"aaa": 7, "abb": 3}, ""),
        ({"aaa": 6, "abb": 4}, "it contradicts 4 of 10 labels"),
        ({"a-a": 10}, ""),
        ({"a-b": 2}, ""),
        ({"a-a": 4, "a-b": 6}, "it favours another class for 6 of 10 samples"),
        ({"aaa": 20, "bcc": 3}, "it contradicts most of the samples labelled b"),
        ({}, ""),
    ],
)
def test_labels_are_doubted_only_on_evidence(rows, expected):
    cells = [[*row] for row, times in rows.items() for _ in range(times)]
    table = pd.DataFrame(cells, columns=["label", "call", "best"]).replace("-", "no_call")
    assert contradiction(table, 0.3, "it") == expected
