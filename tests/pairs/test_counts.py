import dask
import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from rmo_dask import pair_counts
from tests.pairs import naive
from tests.pairs.test_search import cohort


def cube_of(values):
    ids = [f"cg{n:08}" for n in range(values.shape[1])]
    return xr.Dataset({"beta": (("sample", "cpg"), values)}, coords={"cpg": ids})


@given(st.data())
def test_counts_equal_naive_for_any_ties_gaps_and_tiling(data):
    samples, probes = data.draw(st.integers(1, 600)), data.draw(st.integers(1, 150))
    values, _ = cohort(
        data.draw(st.integers(0, 10**6)),
        (samples, 0),
        probes,
        levels=data.draw(st.sampled_from([None, 2])),
        gaps=data.draw(st.sampled_from([0.0, 1.0])),
        dtype=data.draw(st.sampled_from([np.float32, np.float64])),
    )
    tile = data.draw(st.integers(probes // 3 + 1, probes))
    block = data.draw(st.integers(samples // 6 + 1, samples + 2))
    counts = pair_counts(cube_of(values).chunk(sample=200), tile=tile, samples=block)
    np.testing.assert_array_equal(counts, naive.counts(values))


def test_a_slice_of_a_whole_array_is_lazy_and_right():
    values = np.random.default_rng(0).random((5, 70_000), np.float32)

    def refuse(*args, **kwargs):
        raise AssertionError("computed too early")

    with dask.config.set(scheduler=refuse):
        counts = pair_counts(cube_of(values).chunk()).isel(higher=slice(3), lower=slice(-4, None))
    np.testing.assert_array_equal(counts, (values[:, :3, None] > values[:, None, -4:]).sum(0))
    assert counts["lower"][-1] == "cg00069999"


def test_counts_do_not_wrap_above_65535_samples(client):
    values = np.tile(np.array([0.9, 0.1], np.float32), (70_000, 1))
    assert pair_counts(cube_of(values), samples=40_000).to_numpy().tolist() == [[0, 70_000], [0, 0]]
