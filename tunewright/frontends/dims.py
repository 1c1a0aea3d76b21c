"""Checks on `dims`, the values that a user gives to a model's symbolic sizes."""

from __future__ import annotations

import numbers
import shlex
from collections.abc import Collection, Mapping, Sequence

from tunewright.errors import TunewrightError


def check_dims(dims: object, names: Collection[str], aliases: Collection[str] = ()) -> None:
    """`names` has one name for each of the model's sizes. `aliases` are accepted too, but not suggested."""
    if not isinstance(dims, Mapping):
        raise TunewrightError(f"dims maps names to sizes, as in {{'batch': 1}}; it cannot be {dims!r}.")
    for name, size in dims.items():
        if name not in names and name not in aliases:
            known = f"It has: {', '.join(map(repr, names))}." if names else "Its shapes are all fixed."
            raise TunewrightError(f"The model has no symbolic size {name!r}. {known}")
        if not isinstance(size, numbers.Integral) or isinstance(size, bool) or size < 0:
            raise TunewrightError(f"The size {name!r} must be a whole number of 0 or more, not {size!r}.")


def refuse_unbound(names: Sequence[str], example: int) -> None:
    """`names` are the sizes that were left without a value."""
    if names:
        flags = " ".join(f"--dim {shlex.quote(f'{name}={example}')}" for name in names)
        raise TunewrightError(
            f"The model's inputs have sizes without a value: {', '.join(map(repr, names))}. Give the sizes that you "
            f"will run with, as in {flags} (in Python, dims={dict.fromkeys(names, example)})."
        )
