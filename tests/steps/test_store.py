import pytest

from rmo_dask import InputError, open_store
from rmo_dask.cube.samples import sample_table
from rmo_dask.cube.simulate import simulate_cube
from rmo_dask.cube.writing import add_cube
from rmo_dask.steps.store import relabel, withdraw


@pytest.fixture
def store(tmp_path):
    for seed in (0, 1):
        add_cube(simulate_cube(per_class=1, probes=50, seed=seed), tmp_path / "store")
    return tmp_path / "store"


def test_a_label_is_corrected_a_sample_withdrawn_and_the_store_compacted(rmo, store, tmp_path):
    expected = sample_table(open_store(store))
    expected.loc["S0-0002", "label"] = "liver"
    (sheet := tmp_path / "fix.csv").write_text("sample,label,purity\nS0-0002,liver,\n")
    assert "Changed label of S0-0002." in rmo("store", "relabel", store, sheet).stderr
    rmo("store", "withdraw", store, "S0-0001", "S1-0004")
    rmo("store", "compact", store)
    assert sample_table(open_store(store)).equals(expected.iloc[1:-1])
    assert len(list(store.glob("parts/*"))) == 1


def test_relabelling_keeps_the_sample_type_and_repeats_nothing(store, tmp_path):
    (sheet := tmp_path / "fix.csv").write_text("sample,sample_type\nS0-0002,normal\n")
    relabel(store, sheet)
    sheet.write_text("sample,sample_type,grade\nS0-0002,,3\n")
    relabel(store, sheet)
    relabel(store, sheet)
    cube = open_store(store).sel(sample="S0-0002")
    assert (cube["sample_type"], cube["grade"], cube.attrs["store_version"]) == ("normal", 3, 4)


def test_a_sheet_that_matches_no_sample_changes_nothing(store, tmp_path):
    (sheet := tmp_path / "fix.csv").write_text("sample,label\nnobody,liver\n")
    with pytest.raises(InputError, match="nobody"):
        relabel(store, sheet)
    assert open_store(store).attrs["store_version"] == 2


def test_a_corrected_label_joins_the_class_that_it_names(store, tmp_path):
    (sheet := tmp_path / "fix.csv").write_text("sample,label\nS0-0002,Glioma\n")
    relabel(store, sheet)
    assert open_store(store)["label"].sel(sample="S0-0002") == "glioma"


def test_clearing_blanks_only_the_listed_samples_cells(store, tmp_path):
    expected = sample_table(open_store(store))
    expected.loc["S0-0002", ["label", "purity"]] = "", float("nan")
    expected.loc["S0-0003", ["label", "purity"]] = "liver", float("nan")
    (sheet := tmp_path / "fix.csv").write_text("sample,label\nS0-0002,\nS0-0003,liver\n")
    relabel(store, sheet, clear=["label", "purity"])
    assert sample_table(open_store(store)).equals(expected)
    with pytest.raises(InputError, match='did you mean "label"'):
        relabel(store, sheet, clear=["lable"])


def test_a_correction_need_not_list_the_other_samples(store, tmp_path, caplog):
    (sheet := tmp_path / "fix.csv").write_text("sample,label\nS0-0002,liver\nmistyped,lung\n")
    relabel(store, sheet)
    assert "mistyped" in caplog.text
    assert "S0-0003" not in caplog.text


def test_withdrawal_names_the_patients_other_samples(store, tmp_path, caplog):
    (sheet := tmp_path / "fix.csv").write_text("sample,patient\nS0-0001,P\nS1-0003,P\n")
    relabel(store, sheet)
    withdraw(store, ["S0-0002"])
    assert "same patients" not in caplog.text
    withdraw(store, ["S0-0001"])
    assert "same patients: S1-0003." in caplog.text
