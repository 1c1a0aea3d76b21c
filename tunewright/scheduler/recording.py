"""Handles, and the decorator from which a primitive's recording, checking and replay all follow."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from tunewright.errors import ProgramError, ScheduleError
from tunewright.scheduler.trace import Step


@dataclass(frozen=True)
class Handle:
    id: str

    def __str__(self) -> str:
        return self.id


class BlockRef(Handle):
    """Stands for one block of a schedule, wherever primitives move it."""


class LoopRef(Handle):
    """Stands for one loop of a schedule, until that loop is split, fused or made anew."""


class Recorder:
    steps: list[Step]


Owner = TypeVar("Owner", bound=Recorder)
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

PRIMITIVES: dict[str, Callable[..., Any]] = {}


def primitive(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Make a method a step of the trace. Its annotations say what each argument may be."""
    name = method.__name__
    signature = inspect.signature(method)
    kinds = {parameter.name: str(parameter.annotation) for parameter in list(signature.parameters.values())[1:]}

    @functools.wraps(method)
    def recorded(owner: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            given = dict(zip(kinds, args, strict=False), **kwargs)
            if len(given) < len(args) + len(kwargs) or given.keys() != kinds.keys():
                bound = signature.bind(owner, *args, **kwargs)
                bound.apply_defaults()
                given = {key: bound.arguments[key] for key in kinds}
            typed = {key: _checked(given[key], kind) for key, kind in kinds.items()}
        except TypeError as error:
            raise ScheduleError(f"{name}: {error}.") from None
        try:
            result: Result = method(owner, **typed)  # type: ignore[call-arg]
        except (ProgramError, ScheduleError) as error:
            raise ScheduleError(f"{name}: {error}") from None
        handles = result if isinstance(result, list) else [] if result is None else [result]
        arguments = {key: _stored(value) for key, value in typed.items()}
        owner.steps.append(Step(name, arguments, tuple(map(str, handles))))
        return result

    PRIMITIVES[name] = recorded
    return recorded


def _checked(value: Any, kind: str) -> Any:
    """An argument as its annotation has it. Handles may come as their ids, which is how traces hold them."""
    if kind.endswith(" | None") and not kind.endswith("]"):
        return None if value is None else _checked(value, kind.removesuffix(" | None"))
    if kind.startswith("Sequence["):
        if isinstance(value, str) or not isinstance(value, Sequence):
            raise TypeError(f"expected a list, not {value!r}")
        return [_checked(item, kind.removeprefix("Sequence[").removesuffix("]")) for item in value]
    if kind == "int":
        return operator.index(value)
    handle = {"BlockRef": BlockRef, "LoopRef": LoopRef}[kind]
    if isinstance(value, handle):
        return value
    if not isinstance(value, str):
        raise TypeError(f"expected a {kind}, not {value!r}")
    return handle(value)


def _stored(value: Any) -> Any:
    if isinstance(value, list):
        return [_stored(item) for item in value]
    return value.id if isinstance(value, Handle) else value
