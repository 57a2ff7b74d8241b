"""Compiling plain loops with numba."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

# NaN keeps its meaning: it marks a missing coordinate or end.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,  # nothing calls a kernel from C, so compiling is quicker
    "error_model": "numpy",
    "fastmath": {"arcp", "contract", "reassoc"},
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on its first call, and keep the result on disk.

    A kernel writes into arrays that its caller allocates, which keeps compiling quick.
    """
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder can be written, as in a read-only container
        return njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function. That compiles sooner than a kernel of its own."""
    return register_jitable(**_OPTIONS)(function)


def plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return an array of one exact type, so that a kernel is compiled only once."""
    # Asking a broadcast array whether it is writeable warns, so that is asked last.
    if array.dtype == dtype and 0 not in array.strides and array.flags.carray:
        return array
    return array.astype(dtype, order="C")
