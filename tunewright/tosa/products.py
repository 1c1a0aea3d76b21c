"""Lowering matrix products. TOSA's MATMUL has exactly one batch axis, which does not broadcast."""

from __future__ import annotations

import math

from tunewright.ops.shapes import broadcast_shape
from tunewright.tosa.builder import Builder, require
from tunewright.tosa.module import Value
from tunewright.tosa.registry import lowers


def _swapped(b: Builder, x: Value) -> Value:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if x.rank > 1 else x


def _multiply(b: Builder, left: Value, right: Value) -> Value:
    batch, depth = broadcast_shape(left.shape[:-2], right.shape[:-2]), left.shape[-1]
    rows, columns = left.shape[-2:-1], right.shape[-1:] if right.rank > 1 else ()
    count, height, width = map(math.prod, (batch, rows, columns))
    if right.size == depth * width:  # one matrix for the whole batch, which then only adds rows
        count, height = 1, count * height
    else:
        left = b.broadcast(left, (*batch, height, depth))
        right = b.broadcast(right, (*batch, depth, width))
    operands = [b.reshape(left, (count, height, depth)), b.reshape(right, (count, depth, width))]
    zero = b.constant([0], left.dtype)
    product = b.emit("MATMUL", [*operands, zero, zero], (count, height, width))
    return b.reshape(product, (*batch, *rows, *columns))


@lowers("matmul")
def _matmul(b: Builder, left: Value, right: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    require(left.dtype == "float32", f"TOSA multiplies matrices of float32, or int8 with scales, not {left.dtype}.")
    return _multiply(b, _swapped(b, left) if transpose_a else left, _swapped(b, right) if transpose_b else right)


@lowers("dense")
def _dense(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = _matmul(b, x, weight, transpose_a=False, transpose_b=False)
    return b.map("ADD", product, bias) if bias else product
