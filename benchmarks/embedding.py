"""`rmo embed` against the libraries as they come, and exact t-SNE against scikit-learn's."""

from pathlib import Path

import numpy as np
import openTSNE
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from benchmarks.measure import Figure, Size, time_call, time_rmo
from rmo_dask.analysis.embedding.exact import exact_tsne
from rmo_dask.cube.simulate import simulate_cube
from rmo_dask.cube.writing import add_cube

_STEPS = 300


def run(size: Size, scratch: Path) -> list[Figure]:
    per_class, probes, few = (500, 4000, 1000) if size == "full" else (10, 500, 100)
    classes = [f"tissue{number}" for number in range(20)]
    cube = simulate_cube(classes=classes, per_class=per_class, probes=probes, missing=0)
    add_cube(cube, scratch / "embedded")
    values = cube["beta"].to_numpy()
    values = values[:, np.argsort(-values.var(axis=0))[:2000]]
    components = PCA(50, random_state=0)
    whole = Figure(
        f"rmo embed, {len(values):,} samples × {probes:,} probes, with its plots",
        time_rmo("embed", scratch / "embedded", "--out", scratch / "embedding"),
        "PCA and openTSNE alone, every core",
        time_call(lambda: openTSNE.TSNE(n_jobs=-1).fit(components.fit_transform(values))).seconds,
        "60 s",
    )
    points = components.transform(values[:: len(values) // few])
    exact_tsne(points[:20], 5.0, 1, 0)  # compiles
    peer = TSNE(perplexity=25, method="exact", max_iter=_STEPS, random_state=0)
    exact = Figure(
        f"Exact t-SNE, {len(points):,} samples, {_STEPS} iterations",
        time_call(lambda: exact_tsne(points, 25.0, _STEPS, 0)),
        "scikit-learn",
        time_call(lambda: peer.fit(points)).seconds,
    )
    return [whole, exact]
