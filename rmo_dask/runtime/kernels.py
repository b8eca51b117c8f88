"""The one way that numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile serially and without the GIL, so that Dask owns the parallelism.

    Machine code is cached beside the source, or in the user's cache folder. Where neither can be
    written, each process compiles for itself.
    """
    if function is None:
        return lambda late: kernel(late, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
