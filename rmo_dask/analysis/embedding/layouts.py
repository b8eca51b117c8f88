"""From a samples × features matrix to two dimensions. Each layout is one Dask task."""

from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings, simplefilter

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from rmo_dask.runtime.errors import import_extra

NAMES = {"tsne": "t-SNE", "umap": "UMAP"}
COMPONENTS = 50
NEIGHBOURS = 15
_MOST_DIRECT = 20_000  # up to here, summing every pair is quicker than approximating the sum


@dataclass(frozen=True)
class Recipe:
    methods: tuple[str, ...] = ("tsne",)
    perplexity: float = 30
    iterations: int = 750
    exact: bool = False  # every pair of samples in t-SNE, and every feature in UMAP
    seed: int = 0


PRESETS = {"fast": Recipe(), "liu": Recipe(("tsne", "umap"), 25, 10_000, exact=True)}


def centred(values: np.ndarray) -> np.ndarray:
    """Each feature less its mean. A gap takes the mean, so that it pulls the sample nowhere."""
    observed = np.isfinite(values)
    means = values.sum(axis=0, dtype=float, where=observed) / np.maximum(observed.sum(axis=0), 1)
    return np.subtract(values, means, out=np.zeros(values.shape, np.float32), where=observed)


def lay_out(values: np.ndarray, method: str, recipe: Recipe) -> np.ndarray:
    """Samples × 2, from centred values."""
    if method == "umap":
        return _umap(values if recipe.exact else _components(values, recipe.seed), recipe.seed)
    points = _components(values, recipe.seed)
    if recipe.exact:
        from rmo_dask.analysis.embedding.exact import exact_tsne

        return exact_tsne(points, recipe.perplexity, recipe.iterations, recipe.seed)
    return _tsne(points, recipe)


def _components(values: np.ndarray, seed: int) -> np.ndarray:
    count = min(COMPONENTS, *values.shape)
    scores, sizes, _ = randomized_svd(values, count, n_iter=4, random_state=seed)
    return scores * sizes


def _neighbours(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions and distances, nearest first. In 50 dimensions brute force beats an index."""
    search = NearestNeighbors(n_neighbors=min(count, len(points) - 1), algorithm="brute")
    distances, positions = search.fit(points).kneighbors()
    return positions, distances


def _tsne(points: np.ndarray, recipe: Recipe) -> np.ndarray:
    from openTSNE import TSNE, affinity, nearest_neighbors

    near = _neighbours(points.astype(float), int(3 * recipe.perplexity))
    affinities = affinity.PerplexityBasedNN(
        perplexity=recipe.perplexity, knn_index=nearest_neighbors.PrecomputedNeighbors(*near)
    )
    start = points[:, :2].astype(float) * 1e-4 / points[:, 0].std()
    start += np.random.default_rng(recipe.seed).normal(0, 1e-6, start.shape)  # parts duplicates
    early = min(250, recipe.iterations // 3)
    tsne = TSNE(
        early_exaggeration_iter=early,
        n_iter=recipe.iterations - early,
        random_state=recipe.seed,
        negative_gradient_method=_direct_gradient if len(points) <= _MOST_DIRECT else "fft",
    )
    return np.array(tsne.fit(affinities=affinities, initialization=start))


def _direct_gradient(layout: np.ndarray, joint: Any, **_: object) -> tuple[float, np.ndarray]:
    """An objective for openTSNE, without the divergence, which nothing reads."""
    from rmo_dask.analysis.embedding.forces import neighbour_attraction, repulsion

    places = np.ascontiguousarray(layout.T, np.float32)
    pulls = neighbour_attraction(joint.indptr, joint.indices, joint.data, places)
    return np.nan, np.ascontiguousarray((pulls - repulsion(places)).T)


def _umap(points: np.ndarray, seed: int) -> np.ndarray:
    with catch_warnings():
        simplefilter("ignore")  # about extras and options that are not used
        umap = import_extra("umap", "umap")
        positions, distances = _neighbours(points, NEIGHBOURS - 1)
        # UMAP counts each sample as its own nearest neighbour.
        positions = np.column_stack([np.arange(len(points)), positions])
        distances = np.pad(distances, ((0, 0), (1, 0))).astype(np.float32)
        mapper = umap.UMAP(
            positions.shape[1], precomputed_knn=(positions, distances), random_state=seed, n_jobs=1
        )
        return mapper.fit_transform(points)
