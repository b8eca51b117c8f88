import numpy as np
import pandas as pd
import pytest

from rmo_dask.runtime.errors import InputError
from tests.tables import assert_same, betas, counts, frame_of, saved, tsv

COUNTS = counts()
RPM = COUNTS / COUNTS.sum() * 1e6
BETAS = betas(300).clip(0.001, 0.999)


@pytest.mark.parametrize(
    "table",
    [COUNTS, RPM, np.log2(RPM + 1), np.log1p(RPM), np.log10(RPM + 1)],
    ids=["counts", "RPM", "log2", "ln", "log10"],
)
def test_every_scale_gives_the_same_rpm_order_and_ties(tmp_path, table):
    found = frame_of(saved(tmp_path / "a.tsv", tsv(table)))
    assert_same(found, RPM, rtol=1e-5)
    np.testing.assert_array_equal(found.rank(), COUNTS.rank())


def test_logarithms_with_no_offset_keep_their_zeros(tmp_path):
    rpm = RPM.where(RPM > 0, 0) * 1.0
    with np.errstate(divide="ignore"):
        assert_same(frame_of(saved(tmp_path / "a.tsv", tsv(np.log2(rpm)))), rpm, rtol=1e-5)


def test_a_missing_count_is_not_a_zero(tmp_path):
    table = COUNTS.astype("Int64").mask(COUNTS % 7 == 1)
    expected = (table / table.sum() * 1e6).astype(float)
    assert_same(frame_of(saved(tmp_path / "a.tsv", tsv(table))), expected)


def test_each_sample_has_a_scale_of_its_own(tmp_path):
    mixed = BETAS.assign(S2=BETAS["S2"] * 100, S3=np.log2(BETAS["S3"] / (1 - BETAS["S3"])))
    assert_same(frame_of(saved(tmp_path / "a.tsv", tsv(mixed))), BETAS)


def test_batch_adjusted_betas_are_not_clipped(tmp_path):
    adjusted = BETAS * 1.1 - 0.05
    adjusted.iloc[:2, 0] = -0.4, 1.3
    assert_same(frame_of(saved(tmp_path / "a.tsv", tsv(adjusted))), adjusted)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (BETAS * 9000, "not betas, percentages or M-values"),
        (BETAS * 8 + 6, "not betas, percentages or M-values"),
        (BETAS - 0.5, "not betas, percentages or M-values"),
        (BETAS.fillna(-1), "Write NA for missing"),
        ((BETAS * 100).fillna(-1), "Write NA for missing"),
        (BETAS.fillna(99), "Write NA for missing"),
        (COUNTS.replace(0, -1), "not a count"),
        (38 - np.log2(RPM + 1), "qPCR"),
    ],
)
def test_values_on_no_known_scale_are_refused(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        frame_of(saved(tmp_path / "a.tsv", tsv(table)))


def test_isoforms_are_added_so_that_equal_counts_stay_tied(tmp_path):
    rows = pd.DataFrame(
        {"isoform_coords": "hg38:chr9:1-22:+", "read_count": [1, 1, 1, 3]},
        pd.Index(["hsa-mir-1"] * 3 + ["hsa-mir-2"], name="miRNA_ID"),
    )
    rows["reads_per_million_miRNA_mapped"] = (rows["read_count"] / 3).round(6)
    first, second = frame_of(saved(tmp_path / "a.tsv", tsv(rows)))["a"]
    assert first == second == pytest.approx(1, 1e-5)
