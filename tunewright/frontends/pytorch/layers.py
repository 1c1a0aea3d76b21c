"""Converters for matrix products, attention, convolutions and pools.

`linear`, `matmul` and attention are not core operators. They are kept whole, since their decompositions put
reshapes between the steps that fuse.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tunewright.frontends.pytorch.node import Node, Results, Value, converts
from tunewright.ops.shapes import Ints, replaced, require


@converts("mm", "bmm", "matmul")
def _matmul(node: Node, a: Value, b: Value) -> Value:
    return node.apply("matmul", a, b)


@converts("linear")
def _linear(node: Node, x: Value, weight: Value, bias: Value | None) -> Value:
    product = node.apply("matmul", x, node.swap_last(weight))
    return node.apply("add", product, bias) if bias else product


@converts("addmm", "baddbmm")
def _add_product(node: Node, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    product = node.scaled(node.apply("matmul", a, b), alpha)
    # With a beta of 0, not even a NaN in the bias shows.
    return node.apply("add", product, node.scaled(bias, beta)) if beta else product


@converts("scaled_dot_product_attention")
def _attention(
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    require(not dropout, "dropout is random in training. Call model.eval() first.")
    if enable_gqa:
        key, value = (_repeated_heads(node, x, query.shape[-3]) for x in (key, value))
    scores = node.apply("matmul", query, node.swap_last(key))
    scores = node.scaled(scores, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        future = node.apply("full", shape=scores.shape[-2:], value=-math.inf, dtype=scores.dtype)
        scores = node.apply("add", scores, node.apply("triangle", future, diagonal=1))
    if mask:
        mask = node.apply("where", mask, node.cast(0), -math.inf) if mask.dtype == "bool" else node.cast(mask)
        scores = node.apply("add", scores, mask)
    result = node.apply("matmul", node.apply("softmax", scores, axis=scores.rank - 1), value)
    if not mask:
        return result
    # A query that may attend to nothing gives zeros. The mask tells which those are, once for all layers.
    peak = node.apply("reduce_max", mask, axes=(mask.rank - 1,), keepdims=True)
    return node.apply("where", node.apply("equal", peak, -math.inf), 0, result)


def _repeated_heads(node: Node, x: Value, heads: int) -> Value:
    repeats = replaced((1,) * x.rank, x.rank - 3, heads // x.shape[-3])
    return node.apply("repeat", x, repeats=repeats) if max(repeats) > 1 else x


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
