"""Making the decisions that a search may later change."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tunewright.errors import ScheduleError
from tunewright.ir.program import unique_name
from tunewright.scheduler.trace import Choice, Decision, DecisionKind, is_word

Chosen = TypeVar("Chosen", bound=Choice)


class Sampler:
    """Decides as told in `wanted` where that is possible; else at random, or without `rng` by default."""

    def __init__(self, wanted: Mapping[str, Choice], rng: random.Random | None) -> None:
        self.wanted, self.rng = wanted, rng
        self.made: dict[str, Decision] = {}

    def decide(self, name: str, kind: DecisionKind, choices: Iterable[Chosen]) -> Chosen:
        options = tuple(dict.fromkeys(choices))
        if not options:
            raise ScheduleError(f"The decision {name!r} has no choices.")
        if not is_word(name) or not all(map(_is_storable, options)):
            raise ScheduleError(
                f"The decision {name!r} cannot be stored. Names are plain ASCII words, and choices are such "
                "words, whole numbers or tuples of whole numbers."
            )
        if name in self.made:
            name = unique_name(name, self.made)
        if name in self.wanted and self.wanted[name] in options:
            value = options[options.index(self.wanted[name])]
        elif self.rng:
            (value,) = self.rng.choices(options, [1 / rank for rank in range(1, len(options) + 1)])
        else:
            value = options[0]
        self.made[name] = Decision(name, kind, options, value)
        return value


def tilings(extent: int, levels: int, largest_inner: int) -> list[tuple[int, ...]]:
    """Ways to cut a loop into `levels` loops. Even cuts come first, and among them large inner tiles."""
    if levels == 1:
        return [(extent,)]
    sizes = [n for n in range(1, min(extent, largest_inner) + 1) if extent % n == 0 or n & (n - 1) == 0] or [1]
    found = [(*outer, size) for size in sizes for outer in tilings(-(-extent // size), levels - 1, largest_inner)]
    return sorted(found, key=lambda factors: (math.prod(factors), -factors[-1], factors[1:]))


def _is_storable(choice: Choice) -> bool:
    if isinstance(choice, tuple):
        return all(isinstance(part, int) for part in choice)
    return isinstance(choice, int) or is_word(choice)
