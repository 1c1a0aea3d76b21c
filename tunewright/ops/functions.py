"""Functions of one element that the IR lacks, built from those that it has."""

from __future__ import annotations

import math
from functools import partial

from tunewright.ir import Expr, call, const, maximum, minimum, select
from tunewright.ir.dtypes import FLOATS

exp = partial(call, "exp")
log = partial(call, "log")
sqrt = partial(call, "sqrt")
tanh = partial(call, "tanh")
sigmoid = partial(call, "sigmoid")
equal = partial(call, "eq")

# log(p / (1 - p)) / x for the normal distribution, in powers of x^2. A minimax fit: p is within 1.5e-7 throughout,
# and within 0.025% of itself down to x = -4. The logit keeps rising beyond the fitted range, so it needs no clamp.
_NORMAL_LOGIT = (1.59576645, 0.0726784275, -7.61119641e-5, -1.06992487e-4, 7.42575543e-6, -2.35583712e-7, 2.95373308e-9)


def is_nan(x: Expr) -> Expr:
    return call("ne", x, x)


def sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, const(0, x.dtype) - 1, x))


def _signed_as(magnitude: Expr, x: Expr) -> Expr:
    return select(x < 0, -magnitude, magnitude)


def expm1(x: Expr) -> Expr:
    """A product in place of `exp(x) - 1`, which cancels near 0."""
    return tanh(x * 0.5) * (exp(x) + 1)


def log1p(x: Expr) -> Expr:
    """The last factor undoes the rounding of `1 + x`."""
    rounded = x + 1
    return select(equal(rounded, 1) | equal(x, math.inf), x, log(rounded) * (x / (rounded - 1)))


def softplus(x: Expr) -> Expr:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def cosh(x: Expr) -> Expr:
    root = exp(abs(x) * 0.5)  # exp(x) itself overflows before cosh(x) does
    return root * 0.5 * root + 0.5 / root / root


def asinh(x: Expr) -> Expr:
    size = abs(x)
    small = log1p(size + size * size / (sqrt(size * size + 1) + 1))
    return _signed_as(select(size > 1e9, log(size) + math.log(2), small), x)


def acosh(x: Expr) -> Expr:
    return select(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return _signed_as(log1p(size * 2 / (1 - size)) * 0.5, x)


def atan(x: Expr) -> Expr:
    """Inverting and then halving the angle twice leaves a tangent below 0.2, where the series is short."""
    size = abs(x)
    tangent = minimum(size, 1 / size)
    for _ in range(2):
        tangent = tangent / (sqrt(tangent * tangent + 1) + 1)
    square, series = tangent * tangent, const(0, x.dtype)
    for term in reversed(range(5 if x.dtype == "float32" else 12)):
        series = 1 / (2 * term + 1) - square * series
    angle = tangent * series * 4
    return _signed_as(select(size > 1, math.pi / 2 - angle, angle), x)


def normal_cdf(x: Expr) -> Expr:
    """In float32, `1 + erf` keeps no digits of the lower tail, so that is a sigmoid of the distribution's logit."""
    if x.dtype != "float32":
        return (call("erf", x * math.sqrt(0.5)) + 1) * 0.5
    square, series = x * x, const(_NORMAL_LOGIT[-1])
    for coefficient in reversed(_NORMAL_LOGIT[:-1]):
        series = series * square + coefficient
    return sigmoid(x * series)


def power(base: Expr, exponent: Expr) -> Expr:
    """The result has the type of `base`, whatever that of `exponent` is."""
    if base.dtype in FLOATS and base.dtype == exponent.dtype:
        return call("pow", base, exponent)
    approximate = call("pow", base.astype("float64"), exponent.astype("float64")).astype(base.dtype)
    if base.dtype in FLOATS or exponent.dtype in FLOATS:
        return approximate
    # Repeated squaring is exact beyond 2^53. An exponent of 64 or more overflows unless the base is -1, 0 or 1.
    exact = const(1, base.dtype)
    for bit in range(6):
        exact = select(equal(exponent & (1 << bit), 0), exact, exact * base)
        base = base * base
    return select((exponent >= 0) & (exponent < 64), exact, approximate)


def floored_remainder(x: Expr, y: Expr) -> Expr:
    if x.dtype not in FLOATS:
        return x % y
    rest = call("fmod", x, y)
    zero = select(y < 0, const(-0.0, x.dtype), 0)
    return select(equal(rest, 0), zero, select((rest < 0) ^ (y < 0), rest + y, rest))
