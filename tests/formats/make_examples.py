"""Save a simulated store and a model of each method: `python -m tests.formats.make_examples`.

Whatever exists is left alone, because it stands for a user's file from an earlier version.
"""

from pathlib import Path

import numpy as np

from rmo_dask import open_store, train
from rmo_dask.cube.samples import sample_table
from rmo_dask.cube.simulate import simulate_cube
from rmo_dask.cube.writing import add_cube
from rmo_dask.models.file import FORMAT_VERSION
from rmo_dask.models.methods import METHODS
from rmo_dask.steps.store import withdraw

FOLDER = Path(__file__).parent / f"v{FORMAT_VERSION}"
CLASSES = ("glioma", "breast", "lung")
PROBES = 2000  # enough of each type for BMIQ
SMALL = {"weighted": {"pairs": 20}, "cascade": {}, "forest": {"trees": 20, "features": 100}}


def save_store():
    """Two arrays, of which one has intensities; a stranger, a normal and a withdrawn sample."""
    cube = simulate_cube(
        classes=(*CLASSES, "kidney"),
        per_class=2,
        normals=1,
        probes=PROBES,
        intensities=True,
        seed=1,
    )
    cube = cube.isel(sample=[0, 1, 3, 4, 6, 7, 8, 9, 10])
    cube["beta"] = cube["beta"].round(3)
    small = np.isin(np.arange(9), [1, 3])
    store = FOLDER / "store"
    add_cube(cube.isel(sample=~small), store)
    add_cube(cube.isel(sample=small, cpg=slice(1600)).drop_vars("intensity"), store)
    withdraw(store, [str(cube["sample"].to_numpy()[-1])])

    stored = open_store(store)
    sample_table(stored).to_csv(FOLDER / "samples.tsv", sep="\t")
    probes = stored["beta"].to_pandas().T.iloc[::10]
    probes["first_intensity"] = stored["intensity"][0].to_series()
    for name in ("chromosome", "position", "gene", "design"):
        probes[name] = stored[name].to_series()
    probes.to_csv(FOLDER / "probes.tsv", sep="\t")


def save_model(method):
    cube = simulate_cube(classes=CLASSES, per_class=24, normals=9, probes=PROBES)
    if method != "mmcop":  # one model with BMIQ is enough, and it is five times the size
        cube = cube.isel(cpg=slice(None, None, 5))
    model = train(cube, method, SMALL.get(method, {"trees": 10, "most_features": 20}))
    model.save(FOLDER / f"{method}.rmo")
    table = model.predict(open_store(FOLDER / "store"))
    table.to_csv(FOLDER / f"{method}.tsv", sep="\t", index=False, float_format="%.7g")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "store").exists():
        save_store()
    for name in METHODS:
        if not (FOLDER / f"{name}.rmo").exists():
            save_model(name)
