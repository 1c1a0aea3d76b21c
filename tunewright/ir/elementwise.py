"""What each operation means, in NumPy. Generated code is held to this."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tunewright.ir.dtypes import FLOATS, INTEGERS, Array, value_range
from tunewright.ir.expr import DOT_PRODUCTS, JOINED


def convert(values: Array, dtype: str) -> Array:
    if values.dtype.name not in FLOATS or dtype not in INTEGERS:
        return values.astype(dtype)
    low, high = value_range(dtype)
    inside = (values > float(low)) & (values < float(high))
    edge = np.where(values > 0, np.array(high, dtype), np.array(low, dtype))
    return np.where(inside | np.isnan(values), np.where(inside, values, 0).astype(dtype), edge)


def _divide(first: Array, second: Array) -> Array:
    if first.dtype.kind == "f":
        return np.asarray(first / second)
    return np.asarray((first - np.fmod(first, second)) // second)


def _erf(values: Array) -> Array:
    """By the series in exp(-x^2), whose terms are all positive. Beyond 6, erf is 1 in float64."""
    x = np.clip(values.astype(np.float64), -6, 6)
    twice_square = 2 * x * x
    term, total = np.array(x), np.array(x)
    precision = np.finfo(values.dtype).eps / 16
    for step in range(1, 200):
        term *= twice_square
        term /= 2 * step + 1
        total += term
        if step % 4 == 0 and not np.any(np.abs(term) > precision * np.abs(total)):
            break
    return np.asarray(np.clip(total * np.exp(-x * x) * (2 / np.sqrt(np.pi)), -1, 1), values.dtype)


def _join(low: Array, high: Array) -> Array:
    wide, bits = JOINED[low.dtype.name], 8 * low.itemsize
    return np.asarray(low.astype(wide) & ((1 << bits) - 1) | high.astype(wide) << bits)


def _dot_product(dtypes: tuple[str, str], first: Array, second: Array) -> Array:
    shifts = range(0, 32, 8 * np.dtype(dtypes[0]).itemsize)
    products = [(first >> n).astype(dtypes[0]).astype(np.int32) * (second >> n).astype(dtypes[1]) for n in shifts]
    return np.asarray(sum(products), np.int32)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "fmod": np.fmod,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": np.where,
    "join": _join,
    **{name: functools.partial(_dot_product, dtypes) for name, dtypes in DOT_PRODUCTS.items()},
}

UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
