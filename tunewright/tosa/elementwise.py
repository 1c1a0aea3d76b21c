"""Lowering elementwise operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tunewright.ir.dtypes import value_range
from tunewright.ops.elementwise import MAX_MULTIPLIED_EXPONENT
from tunewright.tosa.builder import Builder, Operand, require
from tunewright.tosa.casts import LONG, SHORT, clamp, convert, narrowed, widened
from tunewright.tosa.module import Value
from tunewright.tosa.registry import LOWERINGS, Lowering, lowers

# From here on, every float32 is a whole number.
_ALL_WHOLE = 2.0**23


def _direct(operator: str) -> Callable[..., Value]:
    return lambda b, *operands: b.map(operator, *operands)


def _arithmetic(function: Callable[..., Value]) -> Lowering:
    """Short integers are computed in int32, and wrap on the way back as ours do."""

    def lower(b: Builder, *operands: Value) -> Value:
        dtype = operands[0].dtype
        if dtype not in SHORT:
            return function(b, *operands)
        return narrowed(b, function(b, *(widened(b, operand) for operand in operands)), dtype)

    return lower


def _choice(operator: str) -> Lowering:
    """The result is one of the operands, so it fits wherever they do."""
    return lambda b, x, y: narrowed(b, b.map(operator, widened(b, x), widened(b, y)), x.dtype)


def _comparison(operator: str, swapped: bool = False, negated: bool = False) -> Lowering:
    def lower(b: Builder, *operands: Value) -> Value:
        result = b.map(operator, *(widened(b, operand) for operand in operands[:: -1 if swapped else 1]))
        return b.map("LOGICAL_NOT", result) if negated else result

    return lower


def _logic(name: str) -> Lowering:
    return _arithmetic(lambda b, x, *rest: b.map(f"{'LOGICAL' if x.dtype == 'bool' else 'BITWISE'}_{name}", x, *rest))


def _divide(b: Builder, x: Value, y: Value) -> Value:
    return b.map("MUL", x, b.map("RECIPROCAL", y)) if x.dtype.startswith("float") else b.map("INTDIV", x, y)


def _square_root(b: Builder, x: Value) -> Value:
    return b.map("RECIPROCAL", b.map("RSQRT", x))


def _below_zero(b: Builder, x: Value, negative: Operand) -> Value:
    """`negative` where x is, else x."""
    return b.map("SELECT", b.map("GREATER", 0, x), negative, x)


def _sign(b: Builder, x: Value) -> Value:
    return b.map("SELECT", b.map("GREATER", x, 0), 1, _below_zero(b, x, -1))


LOWERINGS.update(
    {name: _direct(name.upper()) for name in ("exp", "log", "rsqrt", "reciprocal", "erf", "sin", "cos", "tanh")},
    floor=_direct("FLOOR"),
    ceil=_direct("CEIL"),
    sigmoid=_direct("SIGMOID"),
    where=_direct("SELECT"),
    sqrt=_square_root,
    abs=_arithmetic(_direct("ABS")),
    negative=_arithmetic(_direct("NEGATE")),
    add=_arithmetic(_direct("ADD")),
    subtract=_arithmetic(_direct("SUB")),
    multiply=_arithmetic(_direct("MUL")),
    divide=_arithmetic(_divide),
    sign=_arithmetic(_sign),
    maximum=_choice("MAXIMUM"),
    minimum=_choice("MINIMUM"),
    equal=_comparison("EQUAL"),
    not_equal=_comparison("EQUAL", negated=True),
    greater=_comparison("GREATER"),
    greater_equal=_comparison("GREATER_EQUAL"),
    less=_comparison("GREATER", swapped=True),
    less_equal=_comparison("GREATER_EQUAL", swapped=True),
    **{name: _logic(name.upper()) for name in ("and", "or", "xor", "not")},
)


@lowers("is_nan")
def _is_nan(b: Builder, x: Value) -> Value:
    return b.map("LOGICAL_NOT", b.map("EQUAL", x, x))


@lowers("round")
def _round(b: Builder, x: Value) -> Value:
    is_small = b.map("GREATER", _ALL_WHOLE, b.map("ABS", x))
    # The others stay out of the cast, which is undefined for NaN.
    whole = convert(b, b.map("SELECT", is_small, x, b.constant(0, x.dtype)), "int32")
    return b.map("SELECT", is_small, convert(b, whole, x.dtype), x)


@lowers("clip")
def clip(b: Builder, x: Value, *, low: float | None, high: float | None) -> Value:
    least, most = value_range("int32" if x.dtype in LONG and x.dtype != "float64" else x.dtype)
    high = most if high is None else min(high, most)
    low = min(least if low is None else max(low, least), high)
    if (low, high) == (least, most):
        return x
    if x.dtype in ("int8", "float32", "float64"):
        return clamp(b, x, low, high)
    require(least <= low <= most, f"the limit {low} does not fit any type that TOSA has.")
    return narrowed(b, b.map("MINIMUM", b.map("MAXIMUM", widened(b, x), low), high), x.dtype)


@lowers("relu")
def _relu(b: Builder, x: Value) -> Value:
    return clip(b, x, low=0, high=None)


@lowers("leaky_relu")
def _leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return _below_zero(b, x, b.map("MUL", x, alpha))


@lowers("prelu")
def _prelu(b: Builder, x: Value, slope: Value) -> Value:
    return _below_zero(b, x, b.map("MUL", x, slope))


@lowers("elu")
def _elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return _below_zero(b, x, b.map("MUL", b.map("SUB", b.map("EXP", x), 1), alpha))


@lowers("selu")
def _selu(b: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    return b.map("MUL", _elu(b, x, alpha=alpha), gamma)


@lowers("softplus")
def _softplus(b: Builder, x: Value) -> Value:
    tail = b.map("EXP", b.map("NEGATE", b.map("ABS", x)))
    return b.map("ADD", _relu(b, x), b.map("LOG", b.map("ADD", tail, 1)))


@lowers("mish")
def _mish(b: Builder, x: Value) -> Value:
    return b.map("MUL", x, b.map("TANH", _softplus(b, x)))


@lowers("silu")
def _silu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.map("MUL", x, b.map("SIGMOID", x if alpha == 1 else b.map("MUL", x, alpha)))


@lowers("hard_sigmoid")
def _hard_sigmoid(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return clamp(b, b.map("ADD", b.map("MUL", x, alpha), beta), 0, 1)


@lowers("hard_swish")
def _hard_swish(b: Builder, x: Value) -> Value:
    return b.map("MUL", x, _hard_sigmoid(b, x, alpha=1 / 6, beta=0.5))


@lowers("gelu")
def _gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        scale = 2 * math.sqrt(2 / math.pi)
        factor = b.map("ADD", b.map("MUL", b.map("MUL", x, x), 0.044715 * scale), scale)
        return b.map("MUL", x, b.map("SIGMOID", b.map("MUL", x, factor)))
    return b.map("MUL", b.map("MUL", x, 0.5), b.map("ADD", b.map("ERF", b.map("MUL", x, math.sqrt(0.5))), 1))


@lowers("pow_scalar")
def _pow_scalar(b: Builder, x: Value, *, exponent: float) -> Value:
    if exponent == 0:
        return b.broadcast(b.constant(1, x.dtype), x.shape)
    if abs(exponent) == 0.5:
        return _square_root(b, x) if exponent > 0 else b.map("RSQRT", x)
    require(
        abs(exponent) <= MAX_MULTIPLIED_EXPONENT or exponent % 1,
        f"TOSA's POW takes no negative base, and the exponent {exponent:g} is too large to multiply out.",
    )
    if exponent % 1:
        return b.map("POW", x, exponent)
    product = functools.reduce(functools.partial(b.map, "MUL"), [x] * abs(int(exponent)))
    return product if exponent > 0 else b.map("RECIPROCAL", product)


@lowers("pow")
def _pow(b: Builder, x: Value, y: Value) -> Value:
    require(
        x.array is not None and np.all(x.array > 0) and x.dtype == y.dtype,
        "TOSA's POW takes no negative base, so the base must be a positive constant or the exponent a single constant.",
    )
    return b.map("POW", x, y)


@lowers("batch_norm")
def _batch_norm(
    b: Builder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float
) -> Value:
    factor = b.map("MUL", scale, b.map("RSQRT", b.map("ADD", variance, epsilon)))
    return b.map("ADD", b.map("MUL", b.map("SUB", x, mean), factor), bias)
