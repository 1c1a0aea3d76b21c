"""Softmax of 8-bit integers without floating point, division or 16-bit tables, none of which an Ethos-U55 has.

A number "with n bits" here is a fixed-point number that has n bits after the point.
"""

from __future__ import annotations

import numpy as np

from tunewright.ops.quantized import SUM_UNIT
from tunewright.tosa.builder import Builder, require
from tunewright.tosa.module import Value
from tunewright.tosa.quantized import rescale, signed, widen
from tunewright.tosa.registry import lowers

# The powers are rounded as the operator rounds them for its sum. They are at most 1, so they fit in three bytes.
POWER_BITS = int(SUM_UNIT).bit_length() - 1
# The longer a row, the fewer bits its sum can keep.
MAX_ROW = 1 << 16
_BITS = 30
_ONE = 1 << _BITS
_RESULT_BITS = 8
_NEWTON_STEPS = 3


@lowers("quantized_softmax")
def _softmax(b: Builder, x: Value, *, scale: float, axis: int) -> Value:
    order = sorted(range(x.rank), key=lambda other: other == axis % x.rank)
    x, length = b.transpose(x, order), x.shape[axis]
    require(length <= MAX_ROW, f"its rows have {length} elements, and 32-bit integers are exact enough for {MAX_ROW}.")
    rows = b.reshape(signed(b, x)[0], (1, 1, x.size // length, length))
    powers = _powers(b, rows, scale)
    dropped = max((length - 1).bit_length() + POWER_BITS - _BITS, 0)
    total = _sum(b, powers, dropped)

    # The total is a mantissa in [1, 2) times 2^(31 - leading + dropped). The two shifts after the
    # reciprocal take out that and the reciprocal's own bits, and leave the result's.
    leading = b.map("CLZ", total)
    mantissa = b.map("LOGICAL_LEFT_SHIFT", total, b.map("SUB", leading, 1))
    shares = b.map("MUL", powers, _reciprocal(b, mantissa), shift=31 + dropped - _RESULT_BITS)
    steps = b.map("ARITHMETIC_RIGHT_SHIFT", shares, b.map("SUB", _BITS, leading), round=True)
    result = b.reshape(rescale(b, steps, "int8", zeros=(0, -128)), x.shape)
    return b.transpose(result, [order.index(other) for other in range(x.rank)])


def _powers(b: Builder, rows: Value, scale: float) -> Value:
    """exp(scale * (x - peak)) with POWER_BITS bits, looked up a byte at a time."""
    x, peak = (widen(b, part, zero=0, left_shift=0) for part in (rows, b.reduce("REDUCE_MAX", rows, [3])))
    places = rescale(b, b.map("SUB", x, peak), "int8", zeros=(0, 127))
    table = np.rint(np.exp(np.arange(-255, 1) * scale) * (1 << POWER_BITS)).astype(np.int32)

    def byte(shift: int) -> Value:
        entries = b.constant((table >> shift & 255) - 128, "int8")
        return widen(b, b.emit("TABLE", [places, entries], places.shape), zero=-128, left_shift=shift)

    return b.map("ADD", b.map("ADD", byte(0), byte(8)), byte(16))


def _sum(b: Builder, powers: Value, dropped: int) -> Value:
    """Each row's sum less its last `dropped` bits, which keeps it within int32. Those are summed apart, not lost."""
    if not dropped:
        return b.reduce("REDUCE_SUM", powers, [3])
    coarse = b.map("ARITHMETIC_RIGHT_SHIFT", powers, dropped, round=True)
    rest = b.reduce("REDUCE_SUM", b.map("SUB", powers, b.map("LOGICAL_LEFT_SHIFT", coarse, dropped)), [3])
    return b.map("ADD", b.reduce("REDUCE_SUM", coarse, [3]), b.map("ARITHMETIC_RIGHT_SHIFT", rest, dropped, round=True))


def _reciprocal(b: Builder, mantissa: Value) -> Value:
    """By Newton's method, from a line that is within 1/17 of it. Each step squares the error."""
    estimate = b.map("SUB", _ONE * 24 // 17, b.map("MUL", mantissa, _ONE * 8 // 17, shift=_BITS))
    for _ in range(_NEWTON_STEPS):
        error = b.map("SUB", _ONE, b.map("MUL", mantissa, estimate, shift=_BITS))
        estimate = b.map("ADD", estimate, b.map("MUL", estimate, error, shift=_BITS))
    return estimate
