import gzip

import pytest

from rmo_dask.runtime.errors import InputError
from tests.tables import assert_same, batch_of, betas, frame_of, saved, series_matrix, tsv

BETAS = betas(prefix="GSM")
SHIFTED = (["age: 61", "tissue: Lung", "age: 48"], ["tissue: liver", "", "tissue: lung"])


def test_shifted_characteristics_go_to_their_own_columns(tmp_path):
    samples = batch_of(saved(tmp_path / "m.txt", series_matrix(BETAS, *SHIFTED))).samples
    assert samples["age"].tolist() == ["61", "", "48"]
    assert samples["tissue"].tolist() == ["liver", "Lung", "lung"]


@pytest.mark.parametrize("line_break", ["\r", "\r\n", "\n"])
def test_a_line_break_in_a_cell_does_not_end_its_row(tmp_path, line_break):
    cells = ["site: a", f"site: left{line_break}lobe", "site: c"]
    path = saved(tmp_path / "m.txt", series_matrix(BETAS, cells, *SHIFTED))
    assert batch_of(path).samples["site"].tolist() == ["a", "left lobe", "c"]
    assert_same(frame_of(path), BETAS)


def test_a_characteristic_can_be_the_label(tmp_path):
    path = saved(tmp_path / "m.txt", series_matrix(BETAS, *SHIFTED))
    batch = batch_of(path, label_column="Tissue", label_map={"lung": "LC"})
    assert batch.samples["label"].tolist() == ["liver", "LC", "LC"]
    with pytest.raises(InputError, match='did you mean "tissue"'):
        batch_of(path, label_column="tisue")


def test_a_series_cut_short_anywhere_is_refused(tmp_path):
    text = series_matrix(BETAS, *SHIFTED)
    ends = [end + 1 for end, letter in enumerate(text[:-1]) if letter == "\n"]
    for end in [*ends[::3], *range(40, len(text) - 2, 53)]:
        with pytest.raises(InputError, match="cut short"):
            batch_of(saved(tmp_path / "m.txt", text[:end]))


def test_a_wrong_checksum_after_the_table_is_refused(tmp_path):
    packed = gzip.compress(series_matrix(betas(5000, prefix="GSM")).encode())
    with pytest.raises(InputError, match="damaged"):
        batch_of(saved(tmp_path / "m.txt.gz", packed[:-8] + bytes(8)))


@pytest.mark.parametrize("names", [["case 1", "case 2", "x"], ["GSM1_a", "GSM2_b", "GSM30_c"]])
def test_an_empty_series_describes_the_files_beside_it(tmp_path, names):
    empty = saved(tmp_path / "GSE1_series_matrix.txt", series_matrix(BETAS[:0], *SHIFTED))
    with pytest.raises(InputError, match=r"empty table.*GSE1_RAW\.tar"):
        batch_of(empty)
    saved(tmp_path / "GSE1_betas.tsv", tsv(BETAS.set_axis(names, axis=1)))
    assert batch_of(tmp_path).samples["tissue"].tolist() == ["liver", "Lung", ""]
