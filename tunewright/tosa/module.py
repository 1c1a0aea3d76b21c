"""A TOSA graph in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tunewright.ir import Array

# The type of an operand that is a list of extents, and not a tensor.
SHAPE = "shape"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor or a shape. `dtype` is what the elements mean, which may be a type that TOSA only stores.

    Values with the same `number` are one tensor, read as different types.
    """

    number: int
    shape: tuple[int, ...]
    dtype: str
    array: Array | None = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operation(NamedTuple):
    """`layer` names the node of the model that this is a part of."""

    operator: str
    operands: tuple[Value, ...]
    result: Value
    attributes: Mapping[str, Any]
    layer: str


class Module(NamedTuple):
    """Operations come after those that they read. Every tensor that they mention has a name of its own."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    operations: tuple[Operation, ...]
    names: Mapping[int, str]
