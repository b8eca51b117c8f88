"""Maximum-relevance-maximum-distance ranking (Zou et al. 2016), in memory linear in features."""

from typing import Literal

import numpy as np

Distance = Literal["euclidean", "cosine", "tanimoto", "mean"]
Scaling = Literal["unit", "original"]

_TILE = 1024


def mrmd_scores(
    values: np.ndarray, labels: np.ndarray, distance: Distance, scaling: Scaling
) -> np.ndarray:
    """Relevance plus distance for each column of `values` (samples × features, with no gaps).

    "original" adds the terms as the MRMD program does. "unit" makes each a distance of at most 1,
    the range of relevance: Euclidean over its largest value, and 1 less cosine or Tanimoto.
    """
    terms = mean_distances(values, distance)
    if scaling == "unit":
        terms = {
            name: term / (term.max() or 1) if name == "euclidean" else _dissimilar(term)
            for name, term in terms.items()
        }
    return relevance(values, labels) + np.mean(list(terms.values()), axis=0)


def relevance(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each feature's absolute Pearson correlation with the 0/1 labels; 0 if it is constant."""
    label = labels - labels.mean()
    result = np.zeros(values.shape[1])
    for tile in _tiles(values):
        centred = values[:, tile] - values[:, tile].mean(axis=0, dtype=np.float64)
        scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) * (label @ label))
        varies = (np.ptp(values[:, tile], axis=0) > 0) & (scale > 0)
        np.divide(np.abs(label @ centred), scale, out=result[tile], where=varies)
    return result


def mean_distances(values: np.ndarray, distance: Distance) -> dict[str, np.ndarray]:
    """For each term of `distance`, its sum over the other features, over the number of features."""
    names = ["euclidean", "cosine", "tanimoto"] if distance == "mean" else [distance]
    squares = np.einsum("ij,ij->j", values, values, dtype=np.float64)
    sums = _pair_sums(values, squares, [name for name in names if name != "cosine"])
    if "cosine" in names:
        sums["cosine"] = _cosine_sums(values, squares)
    return {name: sums[name] / values.shape[1] for name in names}


def _dissimilar(similarity: np.ndarray) -> np.ndarray:
    return (1 - similarity) / max(1 - similarity.min(), 1)


def _tiles(values: np.ndarray) -> list[slice]:
    return [slice(start, start + _TILE) for start in range(0, values.shape[1], _TILE)]


def _cosine_sums(values: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Cosines are products of unit vectors, so their sums need no pairs."""
    inverse = np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)
    total = np.einsum("ij,j->i", values, inverse)
    return np.einsum("i,ij->j", total, values) * inverse - (squares > 0)


def _pair_sums(values: np.ndarray, squares: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    """Both terms follow from squared distances, taken a tile of one triangle at a time."""
    sums = {name: np.zeros(values.shape[1]) for name in names}
    if not names:
        return sums
    # Distances ignore a shift of each sample, and centred products round less.
    centre = values.mean(axis=1, keepdims=True)
    tiles = _tiles(values)
    parts = [values[:, tile] - centre for tile in tiles]
    norms = [np.einsum("ij,ij->j", p, p, dtype=np.float64).astype(p.dtype) for p in parts]
    squares = squares.astype(centre.dtype)
    for a, b in zip(*np.triu_indices(len(tiles)), strict=True):
        apart = parts[a].T @ parts[b]
        apart *= -2
        apart += norms[a][:, None]
        apart += norms[b]
        np.maximum(apart, 0, out=apart)
        for name, total in sums.items():
            if name == "euclidean":
                term = np.sqrt(apart)
            else:
                both = squares[tiles[a], None] + squares[tiles[b]]
                term = np.divide(both - apart, both + apart, out=both, where=both > 0)
            if a == b:
                np.fill_diagonal(term, 0)
            else:
                total[tiles[b]] += term.sum(axis=0, dtype=np.float64)
            total[tiles[a]] += term.sum(axis=1)
    return sums
