"""Pooling over any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tunewright.ir import (
    Condition,
    Expr,
    Index,
    Reduction,
    Tensor,
    compute,
    const,
    flatten_index,
    index_value,
    min_over,
    reduce_axis,
    reduce_over,
    select,
    sum_over,
    when,
)
from tunewright.ops.functions import equal, is_nan
from tunewright.ops.registry import operator
from tunewright.ops.shapes import Ints, lowest, require_float
from tunewright.ops.window import Images, Slide, slides, tap_axes


def _pool(images: Images, axes: Sequence[Slide], ceil_mode: bool, reducer: str, fill: Expr) -> Tensor:
    counts, taps = [axis.count(ceil_mode) for axis in axes], tap_axes([axis.window for axis in axes])
    source, _ = images.covering(list(map(Slide.reach, axes, counts)), fill)

    def element(*at: Index) -> Reduction:
        n, channel, positions = images.split(at)
        return reduce_over(
            reducer, source[images.join(n, channel, list(map(Slide.place, axes, positions, taps)))], taps
        )

    return compute(images.join(images.batch, [images.channels], counts), element, f"{reducer}_pool")


@operator("pool")
def max_pool(
    x: Tensor,
    *,
    window: Ints,
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """The greatest element of each window."""
    images = Images(x, channels_last)
    return _pool(images, slides(images.sizes, window, strides, dilations, pads), ceil_mode, "max", lowest(x.dtype))


@operator("reduction")
def argmax_pool(
    x: Tensor, *, window: Ints, strides: Ints = (), pads: Ints = (), dilations: Ints = (), ceil_mode: bool = False
) -> Tensor:
    """The row-major offset in x of each window's first greatest element. Channels come first."""
    images = Images(x, channels_last=False)
    axes = slides(images.sizes, window, strides, dilations, pads)
    peak, taps = _pool(images, axes, ceil_mode, "max", lowest(x.dtype)), tap_axes([axis.window for axis in axes])

    def element(*at: Index) -> Reduction:
        places, inside = list(at[:2]), Condition()
        for axis, position, tap in zip(axes, at[2:], taps, strict=True):
            places.append(axis.place(position, tap) - axis.before)
            inside &= places[-1].within(0, axis.size)
        offset = select(
            equal(x[places], peak[at]) | is_nan(x[places]), index_value(flatten_index(places, x.shape)), x.size
        )
        return min_over(when(inside, offset, x.size), taps)

    return compute(peak.shape, element, "argmax_pool")


def window_sizes(
    images: Images, axes: Sequence[Slide], ceil_mode: bool, include_pad: bool, dtype: str
) -> Callable[[Sequence[Index]], Expr | int]:
    """What an average divides by, for a place in its result."""
    counters = [_tap_count(axis, axis.count(ceil_mode), include_pad, dtype) for axis in axes]

    def size(at: Sequence[Index]) -> Expr | int:
        counts = [count(position) for count, position in zip(counters, images.split(at)[2], strict=True)]
        return math.prod(counts[1:], start=counts[0])

    return size


def _tap_count(axis: Slide, positions: int, include_pad: bool, dtype: str) -> Callable[[Index], Expr | int]:
    """How many of a window's taps along one axis count towards its average, by the window's position."""
    start, stop = (0, axis.before + axis.size + axis.after) if include_pad else (axis.before, axis.before + axis.size)
    if start == 0 and len(axis.reach(positions)) <= stop:
        return lambda position: axis.window
    tap = reduce_axis(axis.window, "tap")
    counts = compute(
        [positions], lambda i: sum_over(when(axis.place(i, tap).within(start, stop), const(1, dtype), 0), tap), "count"
    )
    return counts.__getitem__


@operator("pool")
def average_pool(
    x: Tensor,
    *,
    window: Ints,
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """The mean of each window."""
    require_float(x)
    images = Images(x, channels_last)
    axes = slides(images.sizes, window, strides, dilations, pads)
    total = _pool(images, axes, ceil_mode, "sum", const(0, x.dtype))
    size = window_sizes(images, axes, ceil_mode, count_include_pad, x.dtype)
    return compute(total.shape, lambda *at: total[at] / size(at), "average_pool")


@operator("pool")
def sum_pool(
    x: Tensor,
    *,
    window: Ints,
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """The sum of each window."""
    images = Images(x, channels_last)
    return _pool(images, slides(images.sizes, window, strides, dilations, pads), ceil_mode, "sum", const(0, x.dtype))
