"""Carrying what tuning found for one workload or CPU over to a similar one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tunewright.scheduler import Choice, Decision
from tunewright.search.mutators import nearest_choice
from tunewright.search.space import Point, Space

# What a decision is about, and how many like it came before. Unlike its name, this survives another epilogue.
Role = tuple[str, int]


def transfer(source: Point, space: Space, *, whole: bool = False) -> Point:
    """The schedule of `space` that departs from its default as `source` departs from its own.

    Where the source kept the rules' first choice, the rules choose afresh for the new shape, unless `whole`.
    """
    findings = {
        role: decision.value
        for role, decision in _by_role(source.decisions).items()
        if whole or decision.value != decision.choices[0]
    }
    point = space.default
    wanted: dict[str, Choice] = {}
    # One at a time and in order, as each decision shapes the choices of those after it.
    while pending := [pair for pair in _by_role(point.decisions).items() if pair[0] in findings]:
        role, decision = pending[0]
        choice = nearest_choice(decision, findings.pop(role))
        if choice is None or choice == decision.value:
            continue
        if changed := space.at({**wanted, decision.name: choice}):
            point, wanted[decision.name] = changed, choice
    return point


def _by_role(decisions: Sequence[Decision]) -> dict[Role, Decision]:
    earlier: Counter[str] = Counter()
    found = {}
    for decision in decisions:
        subject = decision.name.rpartition(".")[2]
        found[subject, earlier[subject]] = decision
        earlier[subject] += 1
    return found
