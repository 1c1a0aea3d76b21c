"""The schedules that the rules can make of one program, addressed by their decisions."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunewright.cost_model import extract_features
from tunewright.errors import ScheduleError
from tunewright.ir import Array, Program
from tunewright.rules import Rule, apply_rules
from tunewright.scheduler import Choice, Decision, Schedule, Trace
from tunewright.target import Target

_REMEMBERED_POINTS = 256

Address = frozenset[tuple[str, Choice]]


@dataclass(frozen=True, eq=False)
class Point:
    trace: Trace
    decisions: tuple[Decision, ...]
    features: Array

    @property
    def key(self) -> str:
        return self.trace.key


class Space:
    def __init__(self, program: Program, target: Target, rules: Sequence[Rule] | None = None) -> None:
        self._program, self._target, self._rules = program, target, rules
        self._points: dict[Address, Point | None] = {}
        self.default = self._point(apply_rules(program, target, rules=rules))

    def at(self, decisions: Mapping[str, Choice]) -> Point | None:
        """The schedule nearest to these decisions, or None if a postprocessor rejects it."""
        address = frozenset(decisions.items())
        if address not in self._points:
            self._remember(address, self._apply(decisions, None))
        return self._points[address]

    def sample(self, rng: random.Random) -> Point | None:
        if point := self._apply(None, rng):
            self._remember(frozenset(point.trace.decisions.items()), point)
        return point

    def recent(self) -> list[Point]:
        """The points that were made lately. Ranking them again costs next to nothing."""
        return [point for point in self._points.values() if point]

    def walk(self, starts: Iterable[Point]) -> Iterator[Point | None]:
        """Every point that single changes lead to from `starts`, nearest first. A rejected one is None."""
        pending = deque(starts)
        seen = {frozenset(point.trace.decisions.items()) for point in pending}
        expanded = set(seen)
        yield from list(pending)
        while pending:
            origin = pending.popleft()
            for decision in origin.decisions:
                for choice in decision.choices:
                    changed = {**origin.trace.decisions, decision.name: choice}
                    if (address := frozenset(changed.items())) in seen:
                        continue
                    seen.add(address)
                    point = self.at(changed)
                    if point and (reached := frozenset(point.trace.decisions.items())) not in expanded:
                        seen.add(reached)
                        expanded.add(reached)
                        pending.append(point)
                    yield point

    def _apply(self, decisions: Mapping[str, Choice] | None, rng: random.Random | None) -> Point | None:
        try:
            schedule = apply_rules(self._program, self._target, decisions=decisions, rng=rng, rules=self._rules)
        except ScheduleError:
            return None
        return self._point(schedule)

    def _point(self, schedule: Schedule) -> Point:
        decisions = tuple(schedule.decisions)
        return Point(schedule.trace, decisions, extract_features(schedule.program, self._target, decisions))

    def _remember(self, address: Address, point: Point | None) -> None:
        self._points[address] = point
        if len(self._points) > _REMEMBERED_POINTS:
            del self._points[next(iter(self._points))]
