import os

import pandas as pd

from rmo_dask import open_store
from rmo_dask.steps.demo import _fresh_folder


def test_the_demo_runs_offline_and_calls_only_what_it_should(rmo, tmp_path):
    offline = {name: value for name, value in os.environ.items() if name != "RMO_DATA_DIR"}
    done = rmo("demo", cwd=tmp_path, env=offline)
    assert "simulated" in done.stdout
    assert "not at hand" not in done.stderr
    calls = pd.read_csv(tmp_path / "rmo-demo/predictions.tsv", sep="\t", index_col=0)["call"]
    uncalled = ["liver-normal", "kidney-metastasis", "failed-array"]
    assert set(calls[uncalled]) == {"no_call"}
    assert all(name.startswith(call) for name, call in calls.drop(uncalled).items())
    cube = open_store(tmp_path / "rmo-demo/store")
    assert set(cube["qc_failure"].to_numpy()) == {""}
    assert "intensity" in cube


def test_the_demo_never_writes_among_existing_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [str(_fresh_folder(None)) for _ in range(2)] == ["rmo-demo", "rmo-demo-2"]
    assert _fresh_folder(tmp_path / "new") == tmp_path / "new"
    assert _fresh_folder(tmp_path) == tmp_path / "rmo-demo-3"
