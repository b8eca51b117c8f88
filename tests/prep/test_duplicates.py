import numpy as np
import pytest

from rmo_dask import read
from rmo_dask.cube.simulate import simulate_cube, simulate_mirna
from rmo_dask.prep.duplicates import likely_duplicates


def pairs(cube):
    return sorted(map(tuple, likely_duplicates(cube)[["sample", "other"]].to_numpy()))


def test_copies_and_noisy_replicates_are_found_and_nothing_else():
    cube = simulate_cube(normals=3)
    beta = cube["beta"].to_numpy()
    beta[50] = beta[3].round(2)
    beta[50, ::2] = np.nan
    beta[90] = beta[7] + np.random.default_rng(0).normal(0, 0.015, beta.shape[1])
    beta[100] = np.nan
    assert pairs(cube) == [("S0-0004", "S0-0051"), ("S0-0008", "S0-0091")]


@pytest.mark.parametrize("simulate", [simulate_cube, simulate_mirna])
def test_of_one_or_two_samples_only_a_copy_is_reported(simulate):
    cube = simulate(per_class=2)
    assert pairs(cube.isel(sample=[0])) == pairs(cube.isel(sample=[0, 1])) == []
    assert pairs(cube.isel(sample=[0, 0]).assign_coords(sample=["a", "b"])) == [("a", "b")]


def test_real_replicates_are_found_and_real_strangers_are_not(data):
    assert ("Treat2", "Treat2.rep") in pairs(read(data / "formats/mvalues/lumi_27k_mvalues.csv"))
    assert pairs(read(data / "arrays")) == []
