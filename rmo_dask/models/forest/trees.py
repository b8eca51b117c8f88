"""Decision trees as flat arrays, which load without running code and score with NumPy alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

# A pass walks so many (tree, sample) paths at once, sized to stay in the cache.
_PATHS = 1 << 15
_SAMPLES = 512
_STEPS = 4  # between checks for the paths that have ended


@dataclass(frozen=True, eq=False)
class Trees:
    """A forest. A link is a later split's position, or `~row` for a leaf's row of `shares`."""

    roots: np.ndarray  # trees; links
    feature: np.ndarray  # splits
    threshold: np.ndarray  # splits; float32
    children: np.ndarray  # splits × 2; the links for values up to the threshold, and above it
    shares: np.ndarray  # kinds of leaf × classes

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Each class's mean share over the trees, for samples × features with no gaps."""
        totals = np.zeros((len(values), self.shares.shape[1]))
        for start in range(0, len(values), _SAMPLES):
            block = np.ascontiguousarray(values[start : start + _SAMPLES], np.float32)
            totals[start : start + _SAMPLES] = self._leaf_counts(block) @ self.shares
        return totals / len(self.roots)

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(
        cls, arrays: Mapping[str, np.ndarray], *, features: int, classes: int, prefix: str = ""
    ) -> Self:
        """The inverse of `arrays`. Trees that pass its checks cannot loop or leave their arrays."""
        trees = cls(*(arrays[prefix + field.name] for field in fields(cls)))
        if not (trees._is_shaped(classes) and trees._is_linked(features)):
            raise ValueError("the trees are malformed")
        return trees

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> Self:
        """The trees of all `parts`, in order, with each kind of leaf kept once."""
        shares, rows = np.unique(
            np.concatenate([part.shares for part in parts]), axis=0, return_inverse=True
        )
        roots, children, splits, leaves = [], [], 0, 0
        for part in parts:
            # Negative links index from the end, so the leaves go last and in reverse.
            own_rows = rows.ravel()[leaves : leaves + len(part.shares)]
            moved = np.r_[splits : splits + len(part.feature), ~own_rows[::-1]].astype(np.int32)
            roots.append(moved[part.roots])
            children.append(moved[part.children])
            splits, leaves = splits + len(part.feature), leaves + len(part.shares)
        return cls(
            np.concatenate(roots),
            np.concatenate([part.feature for part in parts]),
            np.concatenate([part.threshold for part in parts]),
            np.concatenate(children),
            shares,
        )

    def _is_shaped(self, classes: int) -> bool:
        kinds = [array.dtype.kind for array in self.arrays().values()]
        splits = self.feature.size
        return (
            kinds == ["i", "i", "f", "i", "f"]
            and self.roots.ndim == 1
            and self.roots.size > 0
            and self.feature.shape == self.threshold.shape == (splits,)
            and self.children.shape == (splits, 2)
            and self.shares.shape[1:] == (classes,)
        )

    def _is_linked(self, features: int) -> bool:
        splits = len(self.feature)
        return bool(
            all(
                ((links >= -len(self.shares)) & (links < splits)).all()
                for links in (self.roots, self.children)
            )
            and ((self.children < 0) | (self.children > np.arange(splits)[:, None])).all()
            and ((self.feature >= 0) & (self.feature < features)).all()
            and np.isfinite(self.threshold).all()
            and (self.shares >= 0).all()
            and np.allclose(self.shares.sum(axis=1), 1)
        )

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Feature, threshold and flat children, followed in reverse by leaves that link to
        themselves. A path can then take steps past its end, and needs no test at each one."""
        leaves = np.arange(-len(self.shares), 0)
        return (
            np.concatenate([self.feature, np.zeros_like(leaves)]),
            np.concatenate([self.threshold, np.zeros(len(leaves), np.float32)]),
            np.concatenate([self.children.ravel(), leaves.repeat(2)]),
        )

    def _leaf_counts(self, block: np.ndarray) -> np.ndarray:
        """Samples × kinds of leaf: how many trees end there."""
        feature, threshold, children = self._nodes
        (samples, width), kinds, cells = block.shape, len(self.shares), block.ravel()
        counts = np.zeros(samples * kinds)
        for first in range(0, len(self.roots), _PATHS // samples):
            roots = self.roots[first : first + _PATHS // samples].astype(np.intp)
            node, row = roots.repeat(samples), np.tile(np.arange(samples) * width, len(roots))
            while len(node):
                for _ in range(_STEPS):
                    above = cells.take(feature.take(node) + row) > threshold.take(node)
                    node = children.take(2 * node + above)
                ended, going = np.flatnonzero(node < 0), np.flatnonzero(node >= 0)
                cell = row.take(ended) // width * kinds + ~node.take(ended)
                counts += np.bincount(cell, minlength=len(counts))
                node, row = node.take(going), row.take(going)
        return counts.reshape(samples, kinds)
