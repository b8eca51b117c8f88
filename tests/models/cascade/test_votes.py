import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmo_dask.models.cascade.votes import count_votes


def naive_counts(values, pairs):
    higher, lower = values[:, pairs[0]], values[:, pairs[1]]
    return [(~np.isnan(higher + lower)).sum(1), (higher > lower).sum(1), (higher < lower).sum(1)]


@given(st.integers(0, 2**32), st.integers(0, 300), st.floats(0, 1))
def test_counts_equal_naive_numpy_with_ties_and_gaps(seed, samples, missing):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 4, (samples, 12)).astype(np.float32)
    values[rng.random(values.shape) < missing] = np.nan
    lists = [np.array([rng.integers(0, 6, size), rng.integers(6, 12, size)]) for size in (1, 700)]
    votes = count_votes(values, lists)
    for column, pairs in enumerate(lists):
        found = [counts[:, column] for counts in (votes.pairs, votes.first, votes.second)]
        np.testing.assert_array_equal(found, naive_counts(values, pairs))


def test_byte_counters_do_not_overflow():
    pairs = np.tile([[0], [1]], 140_000)
    assert (count_votes(np.tile([1.0, 0.0], (128, 1)), [pairs]).first == 140_000).all()


@pytest.mark.parametrize(
    ("pairs", "worth"),
    [
        ([[0, 1, 2, 3], [4, 5, 6, 7]], 4),
        ([[0, 0, 0, 0], [4, 5, 6, 7]], 1),
        ([[0, 0, 1, 1], [4, 5, 6, 7]], 2),
        ([[0, 1, 2, 8], [4, 4, 4, 5]], 1),  # probe 8 is missing, which leaves one hub
    ],
)
def test_pairs_on_one_hub_are_worth_one(pairs, worth):
    values = np.array([[*range(8), np.nan]])
    assert count_votes(values, [np.array(pairs)]).independent[0, 0] == pytest.approx(worth)


def test_a_pair_is_as_reliable_as_its_shallower_probe():
    depth = np.array([[np.nan, np.nan], [10, 1000], [90, 90]])
    votes = count_votes(np.tile([0.9, 0.1], (3, 1)), [np.array([[0], [1]])], depth)
    np.testing.assert_allclose(votes.reliability[:, 0], [1, 0.5, 0.9])
