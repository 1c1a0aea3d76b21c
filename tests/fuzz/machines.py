"""Random threads and caches for a target."""

import dataclasses

from tunewright.target import Target


def random_target(rng, name):
    """Tiny caches make the rules tile small programs as they would large ones."""
    target = Target.named(name, rng.choice([1, 2, 2, 3, 8]))
    if rng.random() < 0.4:
        return dataclasses.replace(target, l1_bytes=1 << 10, l2_bytes=rng.choice([2, 16]) << 10, l3_bytes=64 << 10)
    return target
