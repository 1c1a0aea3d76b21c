"""The search of one workload: evolution from the best that were measured, ranked by the cost model."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from tunewright.cost_model import CostModel
from tunewright.ir import Array
from tunewright.records import Candidate, Trial
from tunewright.search.mutators import cross, mutate, single_changes
from tunewright.search.space import Point, Space

_PARENTS = 8
# The share of proposals that the model has no say in, so that it cannot hide what it has wrong.
_EXPLORATION = 0.125
# Making a stored trial's features takes milliseconds, so of a long history only these many are learned.
_RECALLED = 64
# So many points in a row that are all known or rejected mean that nothing is left within reach.
_FRUITLESS_STEPS = 1000


class Search:
    """What it proposes follows from its `rng` and the trials that it is shown, and from nothing else."""

    def __init__(self, name: str, space: Space, model: CostModel, rng: random.Random) -> None:
        self._name, self._space, self._model, self._rng = name, space, model, rng
        self._features: dict[str, Array | None] = {space.default.key: space.default.features}
        self._parents: dict[str, Point] = {}
        self._walk: Iterator[Point | None] | None = None

    def learn(self, trials: Mapping[str, Trial]) -> None:
        """Take note of all that is known of the workload, by trace key."""
        ranked = sorted(trials.values(), key=_latency)
        unknown = [trial for trial in ranked if trial.candidate.trace.key not in self._features]
        half = _RECALLED // 2
        for trial in unknown[:half] + unknown[half :: max(1, math.ceil((len(unknown) - half) / half))]:
            point = self._space.at(trial.candidate.trace.decisions)
            # Other rules, or a person, may have made this trace.
            if point and point.key == trial.candidate.trace.key:
                self._features[point.key] = point.features
        for trial in unknown:
            self._features.setdefault(trial.candidate.trace.key, None)
        self._model.update(
            self._name,
            [
                (features, trial.measurement.latency_us)
                for key, trial in trials.items()
                if (features := self._features[key]) is not None
            ],
        )
        parents = {}
        for trial in ranked[:_PARENTS]:
            trace = trial.candidate.trace
            if trial.measurement.status == "ok" and (
                point := self._parents.get(trace.key) or self._space.at(trace.decisions)
            ):
                parents[trace.key] = point
        self._parents = parents

    def propose(self, count: int, taken: Set[str], *, breadth: int = 4, descend: bool = False) -> list[Candidate]:
        """`count` schedules that are not `taken`, or fewer if the space has run out.

        The model ranks about `breadth` new schedules for each. To `descend` is to keep within one decision of the best.
        """
        parents = list(self._parents.values()) or [self._space.default]
        chosen: dict[str, Point] = {}

        def take(points: Iterable[Point | None], limit: int) -> None:
            fresh = (point for point in points if point and point.key not in taken and point.key not in chosen)
            for point in itertools.islice(fresh, max(0, limit - len(chosen))):
                chosen[point.key] = point

        if not self._model.is_ready:
            take(self._neighbours(parents[0]), count - count // 4)
        elif descend:
            for parent in parents[:2]:
                if len(chosen) < count:
                    fresh = (point for point in self._neighbours(parent) if point and point.key not in taken)
                    take(self._ranked(itertools.islice(fresh, count * breadth)), count)
        else:
            explored = sum(self._rng.random() < _EXPLORATION for _ in range(count))
            take(self._evolve(parents, count * breadth, taken), count - explored)
        take((self._explore(parents) for _ in range(4 * count)), count)
        take(self._leftovers(parents, taken), count)

        points = list(chosen.values())
        self._features.update({point.key: point.features for point in points})
        if not self._model.is_ready:
            return [Candidate(point.trace) for point in points]
        scores = self._model.predict([point.features for point in points])
        return [Candidate(point.trace, predicted=score) for point, score in zip(points, scores, strict=True)]

    def reopen(self) -> None:
        """Some proposals were never measured, so the space is to be walked again."""
        self._walk = None

    def _neighbours(self, point: Point) -> Iterator[Point | None]:
        return map(self._space.at, single_changes(point.decisions, self._rng)[:_FRUITLESS_STEPS])

    def _evolve(self, parents: Sequence[Point], effort: int, taken: Set[str]) -> list[Point]:
        """Two generations: children of the measured best, then children of those that the model likes."""
        children = [self._breed(parents) for _ in range(effort - effort // 3)]
        liked = self._ranked(point for point in [*children, *self._space.recent()] if point and point.key not in taken)
        grandchildren = [self._breed(liked[:_PARENTS]) for _ in range(effort // 3 if liked else 0)]
        return self._ranked([*liked, *grandchildren])

    def _breed(self, parents: Sequence[Point]) -> Point | None:
        first, second = self._rng.choices(parents, [1 / rank for rank in range(1, len(parents) + 1)], k=2)
        if first is not second and self._rng.random() < 0.25:
            return self._space.at(cross(first.decisions, second.decisions, self._rng))
        return self._space.at(mutate(first.decisions, self._rng))

    def _explore(self, parents: Sequence[Point]) -> Point | None:
        return self._space.sample(self._rng) if self._rng.random() < 0.5 else self._breed(parents)

    def _leftovers(self, parents: Sequence[Point], taken: Set[str]) -> Iterator[Point | None]:
        """When chance finds nothing new, go through the space in order."""
        yield from self._space.recent()
        if self._walk is None:
            self._walk = self._space.walk([self._space.default, *parents, *self._space.recent()])
        fruitless, found = 0, set(taken)
        for point in self._walk:
            if point and point.key not in found:
                fruitless = 0
                found.add(point.key)
                yield point
            # Walking past what was measured is no sign of an empty space.
            elif (fruitless := fruitless + 1) > _FRUITLESS_STEPS + 2 * len(taken):
                return

    def _ranked(self, points: Iterable[Point | None]) -> list[Point]:
        """Best first. Of schedules that look the same to the model, all but two go to the back."""
        distinct = list({point.key: point for point in points if point}.values())
        scores = self._model.predict([point.features for point in distinct])
        repeats: dict[float, int] = {}
        order: list[tuple[bool, float, int, Point]] = []
        for point, score in zip(distinct, scores, strict=True):
            repeats[score] = repeats.get(score, 0) + 1
            order.append((repeats[score] > 2, -score, len(order), point))
        return [point for *_, point in sorted(order)]


def _latency(trial: Trial) -> float:
    return math.inf if trial.measurement.latency_us is None else trial.measurement.latency_us
