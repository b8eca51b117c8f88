import numpy as np
import pandas as pd
import pytest

from rmo_dask import InputError, load_model, read, train
from rmo_dask.cube.samples import sample_table
from rmo_dask.models.folds import grouped_folds
from rmo_dask.models.normals import Normals


@pytest.fixture(scope="module")
def halves(data):
    cube = read(data / "arrays", samples=data / "arrays.tsv").dropna("cpg")
    cube = cube.isel(sample=cube["label"].isin(["breast", "kidney"]), cpg=slice(None, None, 10))
    return [
        cube.isel(sample=rows)
        for rows in grouped_folds(sample_table(cube), by="patient", folds=2)[0]
    ]


@pytest.mark.parametrize(
    ("method", "settings"), [("forest", {"trees": 30}), ("cascade", {"gate": "kidney"})]
)
def test_normals_in_training_withhold_calls_and_leave_best(halves, method, settings, tmp_path):
    cube, new = halves
    normal = (new["sample_type"] == "normal").to_numpy()
    model = train(cube, method, settings)
    model.save(tmp_path / "model")
    unaware = train(
        cube.isel(sample=(cube["sample_type"] != "normal").to_numpy()), method, settings
    )
    before, after = (
        one.predict(new.drop_vars("sample_type"))
        for one in (unaware, load_model(tmp_path / "model"))
    )
    assert (before["call"][normal] != "no_call").any()
    assert (after["call"][normal] == "no_call").all()
    assert (before["call"] == after["call"])[~normal].mean() > 0.8
    assert before["best"].equals(after["best"])
    assert model.score(np.empty((0, len(model.features)), np.float32)).empty

    model.normals.columns[0] = len(model.features)
    model.save(tmp_path / "damaged")
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "damaged")


def test_the_nearest_centre_is_the_one_with_the_highest_rank_correlation():
    rng = np.random.default_rng(0)
    groups = [rng.random((3, 30)) for _ in range(4)]
    normals = Normals.fit(np.arange(30), groups[:2], groups[2:])
    values = np.where(rng.random((60, 30)) < 0.3, np.nan, rng.random((60, 30)))
    scores = pd.DataFrame({"best": ["a", "b"] * 30, "reason": ""})
    centres = pd.DataFrame([pd.DataFrame(group).rank(axis=1).mean() for group in groups])
    r = np.array([centres.corrwith(pd.Series(row).rank(), axis=1) for row in values])
    expected = r[:, 2:].max(axis=1) > r[np.arange(60), [0, 1] * 30]
    assert (normals.withhold(scores, values, "ba")["reason"] != "").tolist() == expected.tolist()
