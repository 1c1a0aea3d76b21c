"""A schedule as data: the steps that were taken, and the sampled decisions that led to them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tunewright.errors import ScheduleError

FORMAT = "tunewright.trace"
VERSION = 1
MAX_STEPS = 10_000

Choice = bool | int | str | tuple[int, ...]
DecisionKind = Literal["tile", "location", "unroll", "parallel", "category"]

_WORD = re.compile(r"[\w.:+ -]{1,200}", re.ASCII)


@dataclass(frozen=True)
class Decision:
    """One sampled choice. The first of `choices` is the default; neighbours in value are alike."""

    name: str
    kind: DecisionKind
    choices: tuple[Choice, ...]
    value: Choice


@dataclass(frozen=True)
class Step:
    """One call of a primitive. Blocks and loops are named by handles that earlier steps returned."""

    primitive: str
    arguments: Mapping[str, Any]
    results: tuple[str, ...] = ()

    def __str__(self) -> str:
        call = f"{self.primitive}({', '.join(f'{name}={_spell(value)}' for name, value in self.arguments.items())})"
        return f"{', '.join(self.results)} = {call}" if self.results else call


@dataclass(frozen=True)
class Trace:
    """`steps` replay strictly and alone. `decisions` let the rules make this schedule, or a neighbour."""

    steps: tuple[Step, ...] = ()
    decisions: Mapping[str, Choice] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """Equal for traces with the same steps, however they were decided."""
        text = json.dumps(self.to_json()["steps"], sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "steps": [[step.primitive, dict(step.arguments), list(step.results)] for step in self.steps],
            "decisions": {
                name: list(value) if isinstance(value, tuple) else value for name, value in self.decisions.items()
            },
        }

    @staticmethod
    def from_json(document: Any) -> Trace:
        """Check a document's form. Whether it fits a program shows when it is replayed."""
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ScheduleError(f'This is not a trace: expected a JSON object with "format": "{FORMAT}".')
        if document.get("version") != VERSION:
            raise ScheduleError(
                f"This trace has format version {document.get('version')!r}; this release reads version {VERSION}."
            )
        steps, decisions = document.get("steps"), document.get("decisions")
        if not isinstance(steps, list) or not isinstance(decisions, dict):
            raise ScheduleError('A trace needs a list of "steps" and an object of "decisions".')
        if len(steps) + len(decisions) > MAX_STEPS:
            raise ScheduleError(f"A trace may have at most {MAX_STEPS} steps and decisions.")
        return Trace(
            tuple(_read_step(number, step) for number, step in enumerate(steps, 1)),
            {name: _read_choice(name, value) for name, value in decisions.items()},
        )

    def __str__(self) -> str:
        decided = [f"# {name} = {_spell(value)}" for name, value in self.decisions.items()]
        return "\n".join([*decided, *map(str, self.steps)])


def is_word(value: object) -> bool:
    """Whether text may stand in a trace, as a name or as a choice."""
    return isinstance(value, str) and _WORD.fullmatch(value) is not None


def _spell(value: Any) -> str:
    return f"[{', '.join(map(_spell, value))}]" if isinstance(value, list | tuple) else str(value)


def _is_scalar(value: object) -> bool:
    return value is None or is_word(value) or (isinstance(value, int) and abs(value) < 1 << 63)


def _read_step(number: int, entry: Any) -> Step:
    match entry:
        case [str(primitive), dict(arguments), list(results)] if all(
            map(is_word, [primitive, *arguments, *results])
        ) and all(
            all(map(_is_scalar, value)) if isinstance(value, list) else _is_scalar(value)
            for value in arguments.values()
        ):
            return Step(primitive, arguments, tuple(results))
    raise ScheduleError(f"Step {number} of the trace is malformed: expected [primitive, arguments, results].")


def _read_choice(name: Any, value: Any) -> Choice:
    if is_word(name):
        if isinstance(value, list) and all(isinstance(part, int) and _is_scalar(part) for part in value):
            return tuple(value)
        if isinstance(value, int | str) and _is_scalar(value):
            return value
    raise ScheduleError(f"The decision {name!r} of the trace is malformed.")
