from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from rmo_dask.models.mmcop.limma import moderated_t, summarise


@pytest.mark.parametrize("case", ["complete", "gaps", "equal_variances"])
def test_the_moderated_t_and_its_fdr_match_limma(case):
    path = Path(__file__).parent / "oracles" / f"{case}.tsv.gz"
    table = pd.read_csv(path, sep="\t", header=None).to_numpy().T
    values, (t, p, fdr) = da.from_array(table[:12], chunks=(4, 70)), table[12:]
    first, some, rest = summarise(values, np.split(np.arange(12), [5, 7]))
    result = moderated_t(first, some + rest)
    np.testing.assert_allclose(result.t, t, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(result.p, p, rtol=1e-8)
    np.testing.assert_allclose(result.fdr, fdr, rtol=1e-8)


@pytest.mark.parametrize("groups", [([0], [1]), ([0, 1, 2], [])], ids=["one each", "one empty"])
def test_groups_too_small_to_compare_give_no_result(groups):
    values = np.random.default_rng(0).random((3, 20))
    result = moderated_t(*summarise(values, [np.array(rows, int) for rows in groups]))
    assert np.isnan(result.fdr).all()
