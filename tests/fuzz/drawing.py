"""What both fuzzers draw: a target, and a schedule from the rules."""

import dataclasses

from tunewright.errors import ScheduleError
from tunewright.rules import apply_rules
from tunewright.target import Target


def random_target(rng, name):
    """Tiny caches make the rules tile small programs as they would large ones."""
    target = Target.named(name, rng.choice([1, 2, 2, 3, 8]))
    if rng.random() < 0.4:
        return dataclasses.replace(target, l1_bytes=1 << 10, l2_bytes=rng.choice([2, 16]) << 10, l3_bytes=64 << 10)
    return target


def candidate(program, target, rng):
    """None if a postprocessor turns it down. That a primitive refuses a rule is a fault, and is raised."""
    try:
        return apply_rules(program, target, rng=rng)
    except ScheduleError as error:
        if not str(error).startswith("The candidate"):
            raise
        return None
