"""What a converter sees of an operator, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunewright.errors import TunewrightError
from tunewright.frontends.composing import Composer, GraphValue
from tunewright.frontends.tflite.reading import Quantization, StoredOperator, StoredTensor
from tunewright.graph import GraphBuilder
from tunewright.ir import Array
from tunewright.ir.dtypes import INTEGERS
from tunewright.ops import count_steps, evaluate_operator
from tunewright.ops.shapes import Ints, checked_axis, require

# Enough for any arithmetic on shapes. The graph's own pass folds work on weights.
MAX_FOLDED_STEPS = 1 << 12


@dataclass(frozen=True, eq=False)
class Value(GraphValue):
    """Only a tensor of the file has a `quantization`."""

    quantization: Quantization | None = None


Results = Value | Sequence[Value]
Convert = Callable[["Node"], Results]

CONVERTERS: dict[str, Convert] = {}


def converts(*operators: str) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(operators, convert))
        return convert

    return register


@dataclass(frozen=True)
class Node(Composer[Value]):
    name: str
    stored: StoredOperator
    given: Sequence[Value | None]
    builder: GraphBuilder

    @property
    def operator(self) -> str:
        return self.stored.operator

    @property
    def result(self) -> StoredTensor:
        return self.stored.outputs[0]

    def option(self, name: str, default: Any = 0) -> Any:
        return self.stored.options.get(name, default)

    def optional(self, position: int) -> Value | None:
        return self.given[position] if position < len(self.given) else None

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise TunewrightError(f"input number {position + 1} is missing.")
        return value

    def inputs(self) -> list[Value]:
        return [self[position] for position in range(max(len(self.given), 1))]

    def array(self, position: int, role: str) -> Array:
        if (array := self[position].array) is None:
            raise TunewrightError(f"its {role} must be constant, as all shapes are fixed when a model is compiled.")
        return array

    def integers(self, position: int, role: str, count: int | None = None) -> Ints:
        array = self.array(position, role)
        require(array.dtype.name in INTEGERS, f"its {role} must hold integers, not {array.dtype.name}.")
        require(count in (None, array.size), f"its {role} must hold {count} values, not {array.size}.")
        return tuple(array.ravel().tolist())

    def axis(self, position: int, rank: int) -> int:
        return checked_axis(self.integers(position, "axis", 1)[0], rank)

    def constant(self, values: Any, dtype: str) -> Value:
        array = np.asarray(values, dtype)
        return Value(self.builder.constant(array, self.name), array.shape, dtype, array)

    def apply(self, operator: str, /, *operands: Value, **attributes: Any) -> Value:
        """Add one of `tunewright.ops`, or compute it now if it only rearranges weights or works on a shape."""
        arrays = [value.array for value in operands if value.array is not None]
        if len(arrays) == len(operands) and (
            operator in ("reshape", "transpose")
            or count_steps(operator, [(value.shape, value.dtype) for value in operands], attributes) <= MAX_FOLDED_STEPS
        ):
            (array,) = evaluate_operator(operator, arrays, attributes)
            return self.constant(array, array.dtype.name)
        name = self.builder.apply(operator, *(value.name for value in operands), name=self.name, **attributes)
        return Value(name, *self.builder.types[name])
