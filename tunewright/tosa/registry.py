"""The lowering of each operator, by the operator's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tunewright.tosa.module import Value

# Takes the builder, the operands by position and every attribute by keyword, so that none can be overlooked.
Lowering = Callable[..., Value]
Definition = TypeVar("Definition", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}


def lowers(operator: str) -> Callable[[Definition], Definition]:
    def register(function: Definition) -> Definition:
        LOWERINGS[operator] = function
        return function

    return register
