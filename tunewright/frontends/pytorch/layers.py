"""Converters for matrix products, convolutions and pools.

`linear` and `matmul` are not core operators. They are kept whole, since their decompositions put reshapes
between the steps that fuse.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tunewright.frontends.pytorch.node import Node, Results, Value, converts
from tunewright.ops.shapes import Ints


@converts("mm", "bmm", "matmul")
def _matmul(node: Node, a: Value, b: Value) -> Value:
    return node.apply("matmul", a, b)


@converts("linear")
def linear(node: Node, x: Value, weight: Value, bias: Value | None) -> Value:
    product = node.apply("matmul", x, node.swap_last(weight))
    return node.apply("add", product, bias) if bias else product


@converts("addmm", "baddbmm")
def _add_product(node: Node, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    product = node.scaled(node.apply("matmul", a, b), alpha)
    # With a beta of 0, not even a NaN in the bias shows.
    return node.apply("add", product, node.scaled(bias, beta)) if beta else product


def _each(values: Sequence[int], rank: int) -> Ints:
    return tuple(values) * rank if len(values) == 1 else tuple(values)


@converts("convolution")
def _convolution(
    node: Node,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    rank, operands = x.rank - 2, [x, weight, bias] if bias else [x, weight]
    window = {"strides": _each(stride, rank), "pads": _each(padding, rank) * 2, "dilations": _each(dilation, rank)}
    if transposed:
        extra = _each(output_padding, rank)
        return node.apply("conv_transpose", *operands, **window, groups=groups, output_padding=extra)
    return node.apply("conv", *operands, **window, groups=groups)


def _batched(node: Node, x: Value, rank: int) -> Value:
    return node.reshape(x, (1,) * (rank + 2 - x.rank) + x.shape)


def _window(rank: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    return {
        "window": _each(kernel, rank),
        "strides": _each(stride or kernel, rank),
        "pads": _each(padding, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _max_pool(rank: int) -> Callable[..., Results]:
    def pool(node: Node, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Results:
        x, window = _batched(node, x, rank), _window(rank, kernel, stride, padding, ceil)
        window["dilations"] = _each(dilation, rank)
        peaks = node.apply("max_pool", x, **window)
        if 1 not in node.wanted:
            return [peaks]
        # PyTorch counts the places within one channel.
        return peaks, node.apply("remainder", node.apply("argmax_pool", x, **window), math.prod(x.shape[2:]))

    return pool


def _average_pool(rank: int) -> Callable[..., Value]:
    def pool(
        node: Node, x: Value, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, with_pad: bool, divisor: int | None
    ) -> Value:
        x, window = _batched(node, x, rank), _window(rank, kernel, stride, padding, ceil)
        if divisor:
            return node.apply("divide", node.apply("sum_pool", x, **window), divisor)
        return node.apply("average_pool", x, **window, count_include_pad=with_pad)

    return pool


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(_max_pool(_rank))
    converts(f"avg_pool{_rank}d")(_average_pool(_rank))
