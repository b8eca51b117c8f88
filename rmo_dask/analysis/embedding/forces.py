"""t-SNE's forces. Layouts and forces are 2 × samples, so that the inner loops vectorise.

Attraction less repulsion is a quarter of the gradient, as Rtsne and openTSNE both scale it.
"""

import numpy as np

from rmo_dask.runtime.kernels import kernel


@kernel(fastmath=True)
def repulsion(layout: np.ndarray) -> np.ndarray:
    """Exact, from a float32 layout, in samples² / 2 steps."""
    pushes = np.zeros(layout.shape, np.float32)
    total = 0.0
    for i in range(layout.shape[1]):
        x, y = layout[0, i], layout[1, i]
        xs, ys, back_x, back_y = layout[0], layout[1], pushes[0], pushes[1]
        push_x = push_y = near = np.float32(0)
        for j in range(i):
            dx, dy = x - xs[j], y - ys[j]
            closeness = np.float32(1) / (np.float32(1) + dx * dx + dy * dy)
            along_x, along_y = closeness * closeness * dx, closeness * closeness * dy
            back_x[j] -= along_x
            back_y[j] -= along_y
            push_x += along_x
            push_y += along_y
            near += closeness
        back_x[i], back_y[i] = push_x, push_y
        total += 2 * float(near)
    return pushes / total


@kernel(fastmath=True)
def attraction(joint: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """Between all samples, under the samples × samples affinities."""
    xs, ys = layout[0], layout[1]
    pulls = np.empty(layout.shape)
    for i in range(len(xs)):
        row = joint[i]
        pull_x = pull_y = np.float32(0)
        for j in range(len(xs)):
            dx, dy = xs[i] - xs[j], ys[i] - ys[j]
            pull = row[j] / (np.float32(1) + dx * dx + dy * dy)
            pull_x += pull * dx
            pull_y += pull * dy
        pulls[0, i], pulls[1, i] = pull_x, pull_y
    return pulls


@kernel(fastmath=True)
def neighbour_attraction(
    starts: np.ndarray, neighbours: np.ndarray, joint: np.ndarray, layout: np.ndarray
) -> np.ndarray:
    """Between neighbours, under affinities in compressed sparse rows."""
    xs, ys = layout[0], layout[1]
    pulls = np.empty(layout.shape)
    for i in range(len(xs)):
        near, row = neighbours[starts[i] : starts[i + 1]], joint[starts[i] : starts[i + 1]]
        pull_x = pull_y = 0.0
        for at in range(len(near)):
            j = np.uint32(near[at])
            dx, dy = xs[i] - xs[j], ys[i] - ys[j]
            pull = row[at] / (1 + dx * dx + dy * dy)
            pull_x += pull * dx
            pull_y += pull * dy
        pulls[0, i], pulls[1, i] = pull_x, pull_y
    return pulls
