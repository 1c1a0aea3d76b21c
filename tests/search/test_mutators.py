import random
from collections import Counter

import pytest

from tunewright.scheduler import Decision
from tunewright.search.mutators import alternatives, cross, mutate, single_changes

DECISIONS = [
    Decision("tile", "tile", ((6, 16), (4, 24), (5, 16), (1, 8)), (6, 16)),
    Decision("place", "location", (2, 1, 0), 1),
    Decision("unroll", "unroll", (4, 1, 0), 4),
    Decision("tasks", "parallel", (2, 8), 2),
    Decision("pack", "category", (True, False), True),
    Decision("order", "category", ("rows",), "rows"),
]
PRESENT = {decision.name: decision.value for decision in DECISIONS}


def test_every_kind_is_mutated_and_a_decision_with_one_choice_is_skipped():
    rng, changed = random.Random(0), Counter()
    for _ in range(200):
        changes = mutate(DECISIONS, rng).items() - PRESENT.items()
        assert changes
        changed.update(changes)
    assert set(changed) == {(each.name, choice) for each in DECISIONS for choice in each.choices} - PRESENT.items()


@pytest.mark.parametrize("decisions", [[], DECISIONS[-1:]])
def test_nothing_to_change_is_no_error(decisions):
    assert mutate(decisions, random.Random(0)) == {decision.name: decision.value for decision in decisions}
    assert single_changes(decisions, random.Random(0)) == []


def test_near_sizes_and_early_choices_are_favoured():
    chances = dict(alternatives(Decision("tile", "tile", (1, 2, 3, 1024, 64, 48), 64)))
    assert sum(chances.values()) == pytest.approx(1)
    assert min(chances[48], chances[1]) > 2 * chances[1024]


def test_single_changes_are_all_the_neighbours_once():
    changes = [tuple(change.items() - PRESENT.items()) for change in single_changes(DECISIONS, random.Random(0))]
    assert {len(change) for change in changes} == {1}
    assert len(set(changes)) == len(changes) == 3 + 2 + 2 + 1 + 1


def test_crossing_mixes_both_parents():
    first = [Decision(name, "tile", (1, 2), 1) for name in "ab"]
    second = [Decision(name, "tile", (1, 2), 2) for name in "abc"]
    rng = random.Random(0)
    children = {tuple(cross(first, second, rng).values()) for _ in range(50)}
    assert children == {(1, 1, 2), (1, 2, 2), (2, 1, 2), (2, 2, 2)}
