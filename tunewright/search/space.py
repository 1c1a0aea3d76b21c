"""The schedules that the rules can make of one program, addressed by their decisions."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunewright.cost_model import extract_features
from tunewright.errors import ScheduleError
from tunewright.ir import Array, Program
from tunewright.ir.effort import limited_effort
from tunewright.rules import Rule, apply_rules
from tunewright.scheduler import Choice, Decision, Schedule, Trace, scheduling_effort
from tunewright.target import Target

_REMEMBERED_POINTS = 192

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
    """`cold` says that weights come from memory in every call."""

    def __init__(
        self, program: Program, target: Target, rules: Sequence[Rule] | None = None, *, cold: bool = False
    ) -> None:
        self._program, self._target, self._rules, self._cold = program, target, rules, cold
        self._points: dict[Address, Point | None] = {}
        # Of any schedule that was made so far. Winograd's method needs fewer than the program has.
        self.fewest_flops = program.flops
        self.default = self._point(self._schedule(None, None), None)

    def at(self, decisions: Mapping[str, Choice]) -> Point | None:
        """The schedule nearest to these decisions, or None if a postprocessor rejects it."""
        address = frozenset(decisions.items())
        if address not in self._points:
            self._remember(address, self._apply(decisions, None))
        return self._points[address]

    def of(self, trace: Trace) -> Point | None:
        """The point that has this trace. Other rules, or a person, may have made one that has none."""
        point = self.at(trace.decisions)
        return point if point and point.key == trace.key else None

    def sample(self, rng: random.Random) -> Point | None:
        if point := self._apply(None, rng):
            self._remember(frozenset(point.trace.decisions.items()), point)
        return point

    def recent(self) -> list[Point]:
        """The points that were made lately. Ranking them again costs next to nothing."""
        return [point for point in self._points.values() if point]

    def walk(self, starts: Iterable[Point]) -> Iterator[Point | None]:
        """Every point that single changes lead to from `starts`, nearest first. A rejected one is None."""
        pending: deque[Mapping[str, Choice]] = deque()
        seen: set[int] = set()
        expanded: set[int] = set()

        def reach(point: Point | None) -> Point | None:
            if point and (reached := _fingerprint(point.trace.decisions)) not in expanded:
                seen.add(reached)
                expanded.add(reached)
                pending.append(point.trace.decisions)
            return point

        yield from list(map(reach, starts))
        while pending:
            origin = self.at(values := pending.popleft())
            for decision in origin.decisions if origin else ():
                for choice in decision.choices:
                    changed = {**values, decision.name: choice}
                    if (fingerprint := _fingerprint(changed)) not in seen:
                        seen.add(fingerprint)
                        yield reach(self.at(changed))

    def _apply(self, decisions: Mapping[str, Choice] | None, rng: random.Random | None) -> Point | None:
        try:
            schedule = self._schedule(decisions, rng)
        except ScheduleError:
            return None
        return self._point(schedule, self.default.features)

    def _schedule(self, decisions: Mapping[str, Choice] | None, rng: random.Random | None) -> Schedule:
        """A server searches for all its users in one process, which no program may hold up for ever."""
        refusal = ScheduleError("The program takes too long to schedule. Split it, or simplify its indices.")
        with limited_effort(scheduling_effort(self._program), refusal):
            return apply_rules(self._program, self._target, decisions=decisions, rng=rng, rules=self._rules)

    def _point(self, schedule: Schedule, default: Array | None) -> Point:
        program, decisions = schedule.program, tuple(schedule.decisions)
        self.fewest_flops = min(self.fewest_flops, program.flops)
        features = extract_features(program, self._target, decisions, cold=self._cold, default=default)
        return Point(schedule.trace, decisions, features)

    def _remember(self, address: Address, point: Point | None) -> None:
        self._points[address] = point
        if len(self._points) > _REMEMBERED_POINTS:
            del self._points[next(iter(self._points))]


def _fingerprint(decisions: Mapping[str, Choice]) -> int:
    """A walk remembers every place that it has been, so each must take little room."""
    return hash(repr(sorted(decisions.items())))
