"""What a converter sees of a call, and the table of converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from tunewright.frontends.pytorch.tensors import HALVES, computed_as, scalar_array, type_name, without_repeats
from tunewright.graph import GraphBuilder
from tunewright.ir import Array
from tunewright.ir.dtypes import FLOATS
from tunewright.ops.shapes import Ints, checked_axis, replaced

# So that no kernel has very many inputs.
_MOST_JOINED = 32


@dataclass(frozen=True)
class Value:
    """A value of the graph. It has an `array` if it is constant."""

    name: str
    shape: Ints
    dtype: str
    array: Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        """PyTorch gives a rank-0 tensor the axes 0 and -1."""
        return checked_axis(dim, max(self.rank, 1))


Operand = Value | float
Results = Sequence[Value | None]
Convert = TypeVar("Convert", bound=Callable[..., Value | Results])


@dataclass(frozen=True)
class Converter:
    """With `takes_items`, a number among the arguments may be a rank-0 value, as `Tensor.item` gives."""

    convert: Callable[..., Value | Results]
    takes_items: bool = False


# By the operator's name and overload, such as "add.Tensor". The default overload has no suffix.
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, takes_items: bool = False) -> Callable[[Convert], Convert]:
    """A converter takes a `Node`, then the operator's arguments as its schema lists them, with defaults filled in.

    It gets no `dtype`, nor any argument on devices and layouts. The importer gives its results the shapes and
    element types that PyTorch inferred, by reshaping and casting.
    """

    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(operators, Converter(convert, takes_items)))
        return convert

    return register


@dataclass(frozen=True)
class Node:
    """`shape` and `torch_dtype` are those of the first result. `examples` are the arguments as PyTorch traced them."""

    builder: GraphBuilder
    layer: str
    target: Any
    examples: Sequence[Any]
    shape: Ints
    torch_dtype: torch.dtype
    wanted: frozenset[int]
    size_of: Callable[[Any], int]

    @property
    def dtype(self) -> str:
        return computed_as(self.torch_dtype)

    def constant(self, values: Any, dtype: str | None = None) -> Value:
        array = np.asarray(values, dtype)
        return Value(self.builder.constant(array, self.layer), array.shape, array.dtype.name, array)

    def apply_all(self, operator: str, /, *operands: Operand, **attributes: Any) -> list[Value]:
        """Add one of `tunewright.ops`. A plain number takes the type of the last operand that has one."""
        dtypes = ["float32", *(operand.dtype for operand in operands if isinstance(operand, Value))]
        inputs = [each.name if isinstance(each, Value) else self.cast(each, dtypes[-1]).name for each in operands]
        names = self.builder.add(operator, inputs, attributes, self.layer)
        return [Value(name, *self.builder.types[name]) for name in names]

    def apply(self, operator: str, /, *operands: Operand, **attributes: Any) -> Value:
        return self.apply_all(operator, *operands, **attributes)[0]

    def cast(self, x: Operand, dtype: str | None = None) -> Value:
        """To the result's type, unless another is given."""
        dtype = dtype or self.dtype
        if not isinstance(x, Value):
            return self.constant(scalar_array(x, dtype))
        if dtype == "uint8" and x.dtype in FLOATS:  # where PyTorch wraps, and a plain cast would saturate
            x = self.apply("cast", x, to="int64")
        return x if x.dtype == dtype else self.apply("cast", x, to=dtype)

    def stored(self, x: Operand) -> Value:
        """As a tensor of the result's type would hold it: half types are computed in float32, but round here."""
        half = type_name(self.torch_dtype)
        if half not in HALVES:
            return self.cast(x)
        if isinstance(x, Value):
            return self.apply("round_to_half", self.cast(x), to=half)
        return self.cast(torch.tensor(x, dtype=torch.float64).to(self.torch_dtype).item())

    def compact(self, x: Operand) -> Operand:
        """For an operator that broadcasts: a constant that repeats itself need be stored only once."""
        if isinstance(x, Value) and x.array is not None and (array := without_repeats(x.array)) is not x.array:
            return self.constant(array.reshape(()) if array.size == 1 else array)
        return x

    def scaled(self, x: Value, factor: Operand) -> Value:
        return x if factor == 1 else self.apply("multiply", x, self.cast(factor, x.dtype))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if tuple(shape) == x.shape else self.apply("reshape", x, to=tuple(shape))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return self.reshape(x, shape) if x.size == math.prod(shape) else self.apply("broadcast", x, to=tuple(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else self.apply("transpose", x, perm=tuple(order))

    def swap_last(self, x: Value) -> Value:
        return self.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if x.rank > 1 else x

    def with_axis(self, x: Value) -> Value:
        """A rank-0 value as a vector, for an operator that needs an axis."""
        return self.reshape(x, x.shape or (1,))

    def slice(self, x: Value, ranges: Mapping[int, range]) -> Value:
        """The elements in a range along some axes, and all along the others."""
        parts = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
        if parts == list(map(range, x.shape)):
            return x
        starts = tuple(part.start if part else 0 for part in parts)
        steps = tuple(part.step if len(part) > 1 else 1 for part in parts)
        return self.apply("slice", x, starts=starts, sizes=tuple(map(len, parts)), steps=steps)

    def take(self, x: Value, axis: int, place: int) -> Value:
        """One slice, without its axis."""
        return self.reshape(self.slice(x, {axis: range(place, place + 1)}), replaced(x.shape, axis))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        while len(parts) > 1:
            batches = [parts[start : start + _MOST_JOINED] for start in range(0, len(parts), _MOST_JOINED)]
            parts = [self.apply("concat", *batch, axis=axis) if len(batch) > 1 else batch[0] for batch in batches]
        return parts[0]
