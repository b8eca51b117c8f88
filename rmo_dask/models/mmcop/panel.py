"""What each tissue adds to the forests' inputs: some features, or their principal components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Panel:
    positions: np.ndarray  # among the prepared features, best first
    axes: np.ndarray | None = None  # positions × components

    @property
    def size(self) -> int:
        return len(self.positions) if self.axes is None else self.axes.shape[1]

    def first(self, count: int) -> "Panel":
        if self.axes is None:
            return Panel(self.positions[:count])
        return Panel(self.positions, np.ascontiguousarray(self.axes[:, :count]))

    def inputs(self, values: np.ndarray) -> np.ndarray:
        own = values.take(self.positions, axis=1)
        # In float64, so that rounding does not depend on which samples share the block.
        return own if self.axes is None else (own.astype(float) @ self.axes).astype(np.float32)


def union(panels: Sequence[Panel]) -> np.ndarray:
    return np.unique(np.concatenate([panel.positions for panel in panels]))


def forest_inputs(values: np.ndarray, panels: Sequence[Panel]) -> np.ndarray:
    """Every tissue's forest sees all the panels. `values` is samples × prepared features."""
    if panels[0].axes is None:
        return values.take(union(panels), axis=1)
    return np.hstack([panel.inputs(values) for panel in panels])


def input_count(panels: Sequence[Panel]) -> int:
    return len(union(panels)) if panels[0].axes is None else sum(panel.size for panel in panels)
