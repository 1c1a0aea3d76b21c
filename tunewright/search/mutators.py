"""Small changes to a schedule's decisions: tile sizes, compute locations, unrolling, parallelism and categories."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence

from tunewright.scheduler import Choice, Decision
from tunewright.scheduler.trace import DecisionKind

# How often each kind of decision is the one to change.
_ATTENTION: dict[DecisionKind, float] = {"tile": 2.0, "parallel": 1.5, "category": 1.5, "location": 1.0, "unroll": 0.7}


def _sizes(choice: Choice) -> tuple[int, ...] | None:
    return choice if isinstance(choice, tuple) else (choice,) if type(choice) is int else None


def _by_ratio(first: Choice, second: Choice) -> float:
    """For sizes: halving one is as far as doubling it."""
    ours, theirs = _sizes(first), _sizes(second)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return 1.0
    return sum(abs(math.log2((abs(a) + 0.5) / (abs(b) + 0.5))) for a, b in zip(ours, theirs, strict=True))


def _by_depth(first: Choice, second: Choice) -> float:
    """For places in a loop nest: one loop in or out is near."""
    return abs(first - second) if isinstance(first, int) and isinstance(second, int) else 1.0


def _all_alike(first: Choice, second: Choice) -> float:
    return 1.0


_DISTANCE: dict[DecisionKind, Callable[[Choice, Choice], float]] = {
    "tile": _by_ratio,
    "unroll": _by_ratio,
    "parallel": _by_ratio,
    "location": _by_depth,
    "category": _all_alike,
}


def alternatives(decision: Decision) -> list[tuple[Choice, float]]:
    """The other choices, with chances that favour those near the present value, and those that the rules rank first."""
    others = [choice for choice in decision.choices if choice != decision.value]
    distance = _DISTANCE[decision.kind]
    nearness = [1 / (0.5 + distance(decision.value, choice)) ** 2 for choice in others]
    esteem = [1 / (1 + rank) for rank in range(len(others))]
    all_nearness, all_esteem = sum(nearness), sum(esteem)
    return [
        (choice, (near / all_nearness + esteemed / all_esteem) / 2)
        for choice, near, esteemed in zip(others, nearness, esteem, strict=True)
    ]


def nearest_choice(decision: Decision, value: Choice) -> Choice | None:
    """The choice that is most like a value from another workload, if sizes or depths can tell."""
    if value in decision.choices:
        return value
    if type(value) is not int or decision.kind == "category":
        return None
    return min(decision.choices, key=lambda choice: _DISTANCE[decision.kind](value, choice))


def runners_up(decisions: Sequence[Decision]) -> list[dict[str, Choice]]:
    """For each decision, the single changes to the two other choices that the rules rank first."""
    present = {decision.name: decision.value for decision in decisions}
    return [
        {**present, decision.name: choice}
        for decision in decisions
        for choice in [choice for choice in decision.choices if choice != decision.value][:2]
    ]


def single_changes(decisions: Sequence[Decision], rng: random.Random) -> list[dict[str, Choice]]:
    """Every way to change exactly one decision, the more promising ones likely first."""
    present = {decision.name: decision.value for decision in decisions}
    drawn = [
        (rng.expovariate(_attention(decision) * chance), decision.name, choice)
        for decision in decisions
        for choice, chance in alternatives(decision)
    ]
    return [{**present, name: choice} for _, name, choice in sorted(drawn, key=lambda entry: entry[0])]


def mutate(decisions: Sequence[Decision], rng: random.Random) -> dict[str, Choice]:
    """Change one decision, and sometimes more. Those with one choice are left alone."""
    changed = {decision.name: decision.value for decision in decisions}
    open_ones = [decision for decision in decisions if len(decision.choices) > 1]
    if not open_ones:
        return changed
    picked = rng.choices(open_ones, list(map(_attention, open_ones)), k=rng.choice((1, 1, 1, 2, 2, 3)))
    if rng.random() < 0.25:
        # What came later was fitted to the old value, so let the rules choose it afresh.
        changed = {decision.name: decision.value for decision in decisions[: decisions.index(picked[0])]}
    for decision in picked:
        choices, chances = zip(*alternatives(decision), strict=True)
        changed[decision.name] = rng.choices(choices, chances)[0]
    return changed


def cross(first: Sequence[Decision], second: Sequence[Decision], rng: random.Random) -> dict[str, Choice]:
    """Each decision from either parent, which joins improvements that were found apart."""
    mixed = {decision.name: decision.value for decision in first}
    for decision in second:
        if decision.name not in mixed or rng.random() < 0.5:
            mixed[decision.name] = decision.value
    return mixed


def _attention(decision: Decision) -> float:
    return _ATTENTION[decision.kind] * math.log2(1 + len(decision.choices))
