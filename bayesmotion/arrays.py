"""The one way in which kernels are compiled, and the array types that they share."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Flags = NDArray[np.bool_]

# Sums may be reordered, so that they vectorise. NaN marks a gap and -inf an impossible event, so
# the flags that assume finite values stay off.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with Numba: cached on disk, and free to run on several threads."""
    compiler = partial(
        numba.njit, nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True
    )
    try:
        return cast(F, compiler(cache=True)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        warnings.warn(
            "Kernels are compiled again in every process: set NUMBA_CACHE_DIR to a writable folder",
            stacklevel=1,
        )
        return cast(F, compiler(function))
