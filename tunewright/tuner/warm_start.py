"""Putting the records of other workloads and CPUs to use: as first candidates, and as lessons for the cost model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tunewright.cost_model import Ranker
from tunewright.errors import ScheduleError
from tunewright.rules import Rule
from tunewright.search import Point, Space, transfer

if TYPE_CHECKING:
    from tunewright.database.precedents import Precedent


def leads(precedents: Sequence[Precedent], space: Space, rules: Sequence[Rule] | None) -> Iterator[Point]:
    """What the precedents' best schedules become in `space`, the nearest's first."""
    sources = [point for precedent in precedents if (point := best_point(precedent, rules))]
    for whole in (False, True):
        for source in sources:
            yield transfer(source, space, whole=whole)


def best_point(precedent: Precedent, rules: Sequence[Rule] | None) -> Point | None:
    space = _space_of(precedent, rules, cold=False)
    return space.at(precedent.trials[0].candidate.trace.decisions) if space else None


def teach(model: Ranker, lesson: Precedent, rules: Sequence[Rule] | None, *, cold: bool) -> None:
    if space := _space_of(lesson, rules, cold=cold):
        points = [(space.of(trial.candidate.trace), trial.measurement.latency_us) for trial in lesson.trials]
        samples = [(point.features, latency) for point, latency in points if point]
        model.update(f"{lesson.workload.key} {lesson.target.key}", samples, len(samples))


def _space_of(precedent: Precedent, rules: Sequence[Rule] | None, *, cold: bool) -> Space | None:
    """A user's rules need not suit programs other than those that they were written for."""
    try:
        return Space(precedent.workload.program, precedent.target, rules, cold=cold)
    except ScheduleError:
        return None
