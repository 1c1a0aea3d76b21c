"""Damaging a JSON document so that it stays JSON, and mostly keeps its form."""

import copy

_NUMBERS = [0, 1, 2, 3, -1, 7, 16, 255, 1025, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 47, 1 << 62, -(1 << 63), 1 << 64]
_ODDITIES = [None, True, False, 0.5, -0.0, 1e308, float("nan"), float("inf"), 10**400, "", "\0", "\ud800", "é", [], {}]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def damage(document, donor, words, rng):
    """One change, in place. Parts of `donor`, which is another document, and `words` may be put in."""
    if not (places := list(_places(document))):
        return
    container, key = rng.choice(places)
    old, way = container[key], rng.random()
    if way < 0.08:
        container[key] = copy.copy(rng.choice(_ODDITIES + _NUMBERS))
    elif way < 0.16:
        del container[key]
    elif way < 0.28 and isinstance(container, list):
        position = rng.randrange(len(container) + 1)
        container[position:position] = [copy.deepcopy(old) for _ in range(rng.choice([1, 1, 1, 2, 30]))]
    elif way < 0.36 and isinstance(container, list):
        other = rng.randrange(len(container))
        container[key], container[other] = container[other], old
    elif isinstance(old, bool):
        container[key] = not old
    elif isinstance(old, int):
        container[key] = rng.choice([old + 1, old - 1, old * 2, -old, rng.randrange(9), rng.choice(_NUMBERS)])
    elif isinstance(old, str) and rng.random() < 0.3:
        container[key] = rng.choice(words)
    else:
        parts = [(place, owner[place]) for owner, place in _places(rng.choice([document, donor]))]
        alike = [part for place, part in parts if place == key and type(part) is type(old)]
        container[key] = copy.deepcopy(rng.choice(alike or _NUMBERS))
