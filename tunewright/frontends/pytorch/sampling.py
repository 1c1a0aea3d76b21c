"""Converters that resize an image: nearest and linear upsampling, and adaptive pools."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from tunewright.frontends.pytorch.node import Node, Value, converts
from tunewright.ir.dtypes import FLOATS
from tunewright.ops.interpolation import interpolation_taps
from tunewright.ops.shapes import Ints, replaced, require


def _resized_axes(node: Node, x: Value) -> list[int]:
    """Shrinking axes go first, which leaves less to compute on the others."""
    return sorted(range(2, x.rank), key=lambda axis: node.shape[axis] / x.shape[axis])


@converts(*(f"{kind}{rank}d.vec" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def _nearest(node: Node, x: Value, size: Ints | None, factors: Sequence[float] | None) -> Value:
    for axis in _resized_axes(node, x):
        # Which neighbour is nearest hangs on the last bit, so PyTorch is asked: it resizes a row of numbers.
        extent, ones = x.shape[axis], (1,) * (x.rank - 2)
        numbers = torch.arange(extent, dtype=torch.float32).reshape(1, 1, *replaced(ones, axis - 2, extent))
        sizes = size and replaced(ones, axis - 2, size[axis - 2])
        scales = factors and replaced((1.0,) * len(ones), axis - 2, factors[axis - 2])
        indices = node.target(numbers, sizes, scales).long().numpy().ravel()
        count = len(indices) // extent
        if not np.array_equal(indices, np.arange(extent).repeat(count)):
            x = node.apply("gather", x, node.constant(indices), axis=axis)
        elif count > 1:
            x = node.apply("repeat", x, repeats=replaced((1,) * x.rank, axis, count))
    return x


@converts("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def _linear(
    node: Node,
    x: Value,
    size: Ints | None,
    align_corners: bool,
    factors: Sequence[float] | None,
    cubic: float | None = None,
) -> Value:
    require(x.dtype in FLOATS, f"it needs a floating-point input, not {x.dtype}.")
    for axis in _resized_axes(node, x):
        extent, steps = x.shape[axis], np.arange(node.shape[axis])
        if extent == len(steps) and not (cubic and factors):
            continue
        if align_corners:
            places = steps * (extent - 1) / max(len(steps) - 1, 1)
        else:
            places = (steps + 0.5) / (factors[axis - 2] if factors else len(steps) / extent) - 0.5
        x = node.resample(x, axis, *interpolation_taps(places, extent, cubic=cubic))
    return x


@converts("upsample_bicubic2d.vec")
def _cubic(node: Node, x: Value, size: Ints | None, align_corners: bool, factors: Sequence[float] | None) -> Value:
    return _linear(node, x, size, align_corners, factors, cubic=-0.75)


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average_pool(node: Node, x: Value, sizes: Ints) -> Value:
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        extent, steps = x.shape[axis], np.arange(size)[:, None]
        if extent == size:
            continue
        starts, ends = steps * extent // size, -(-(steps + 1) * extent // size)
        indices = starts + np.arange((ends - starts).max())
        x = node.resample(x, axis, np.minimum(indices, ends - 1), (indices < ends) / (ends - starts))
    return x
