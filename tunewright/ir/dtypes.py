"""Element types, named as NumPy names them."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from tunewright.errors import ProgramError

Array = npt.NDArray[Any]

FLOATS = ("float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, "bool")

ITEM_BYTES = {name: np.dtype(name).itemsize for name in DTYPES}


def dtype_name(dtype: object) -> str:
    """The name of an element type that was given as a name or as a NumPy type."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        dtype = np.dtype(dtype).name
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise ProgramError(f"Unknown element type {dtype!r}. Choices: {', '.join(DTYPES)}.")
    return dtype


def value_range(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value of a type; infinite for floats."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == "bool":
        return False, True
    limits = np.iinfo(dtype)
    return limits.min, limits.max
