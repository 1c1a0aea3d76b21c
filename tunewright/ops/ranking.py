"""Choosing the greatest or least elements along an axis. NaN counts as greatest, and ties go to the lower index."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tunewright.ir import (
    Expr,
    Index,
    Tensor,
    compute,
    const,
    index_value,
    lookup,
    max_over,
    reduce_axis,
    reduce_over,
    select,
    sum_over,
)
from tunewright.ir.dtypes import FLOATS
from tunewright.ops.functions import equal, is_nan
from tunewright.ops.movement import padded
from tunewright.ops.registry import operator
from tunewright.ops.shapes import checked_axis, lowest, replaced, require

# Up to here, comparing all pairs is quicker than the stages that would avoid it.
MAX_PAIRED_EXTENT = 64
MIN_GROUP = 3


@operator("reduction")
def top_k(x: Tensor, *, k: int = 1, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The k greatest or least elements in order, and their indices. The work grows with the axis times k."""
    axis = checked_axis(axis, x.rank)
    extent = x.shape[axis]
    require(0 <= k <= extent, f"k must be from 0 to {extent}, not {k}.")
    group = math.isqrt(extent // max(k, 1))
    if k and extent > MAX_PAIRED_EXTENT and group >= MIN_GROUP:
        found = _best_by_groups(x, k, axis, largest, group)
    else:
        found = _best(x, None, k, axis, largest)
    return _taken(x, found, axis, "top_values"), found


def _taken(x: Tensor, places: Tensor, axis: int, name: str) -> Tensor:
    return compute(places.shape, lambda *at: x[replaced(at, axis, lookup(places[at], x.shape[axis]))], name)


def _best(x: Tensor, places: Tensor | None, k: int, axis: int, largest: bool) -> Tensor:
    """The `places` of the k best, by default their indices. An element's rank is how many others are ahead of it."""
    other = reduce_axis(x.shape[axis])

    def place(at: Sequence[Index]) -> Expr:
        return places[at] if places else index_value(at[axis])

    def is_ahead(*at: Index) -> Expr:
        there = replaced(at, axis, other)
        low, high = (x[at], x[there]) if largest else (x[there], x[at])
        low_is_number, high_is_number = equal(low, low), equal(high, high)
        tied = equal(low, high) | ~(low_is_number | high_is_number)
        return (low < high) | (low_is_number & ~high_is_number) | (tied & (place(there) < place(at)))

    ranks = compute(x.shape, lambda *at: sum_over(is_ahead(*at).astype("int64"), other), "rank")

    def holder(*at: Index) -> Expr:
        there = replaced(at, axis, other)
        return select(equal(ranks[there], index_value(at[axis])), place(there), 0)

    return compute(replaced(x.shape, axis, k), lambda *at: max_over(holder(*at), other), "top_indices")


def _best_by_groups(x: Tensor, k: int, axis: int, largest: bool, group: int) -> Tensor:
    """The k best elements lie in the k runs of `group` neighbours that have the best leaders."""
    count, member = -(-x.shape[axis] // group), reduce_axis(group)
    # The last run is filled with what is never better, and its places lose every tie.
    is_float = x.dtype in FLOATS
    worst = lowest(x.dtype) if largest else const(math.nan, x.dtype) if is_float else ~lowest(x.dtype)
    whole = padded(x, [0] * x.rank, replaced(x.shape, axis, count * group), worst)
    shape = replaced(x.shape, axis, count)

    def value(at: Sequence[Index]) -> Expr:
        return whole[replaced(at, axis, at[axis] * group + member)]

    def number(at: Sequence[Index]) -> Expr:
        """A NaN would win a minimum, though it is the greatest."""
        return select(is_nan(value(at)), math.inf, value(at)) if is_float and not largest else value(at)

    leaders = best = compute(shape, lambda *at: reduce_over("max" if largest else "min", number(at), member), "leader")
    if is_float and not largest:
        numbers = compute(shape, lambda *at: max_over(~is_nan(value(at)), member), "has_number")
        leaders = compute(shape, lambda *at: select(numbers[at], best[at], math.nan), "leader")
    runs = _best(leaders, None, k, axis, largest)
    places = compute(
        replaced(x.shape, axis, k * group),
        lambda *at: runs[replaced(at, axis, at[axis] // group)] * group + index_value(at[axis] % group),
        "places",
    )
    return _best(_taken(whole, places, axis, "candidates"), places, k, axis, largest)
