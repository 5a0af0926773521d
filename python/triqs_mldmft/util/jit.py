"""The numba decorator of all compiled kernels. Importing this loads numba."""

from collections.abc import Callable
from typing import Any

from numba import njit

#: Sums may be reordered, so that loops vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "arcp"},
    "error_model": "numpy",
}


def jit_compile(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and cache the result if a directory is writable."""
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no writable cache directory
        return njit(**_OPTIONS)(function)
