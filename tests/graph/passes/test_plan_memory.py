import itertools
import random

import pytest

from tests.graph.models import draw_graph, encoder
from tunewright.graph import extract_kernels
from tunewright.graph.passes.plan_memory import plan_memory


@pytest.mark.parametrize("seed", range(15))
def test_what_is_alive_at_once_never_overlaps(seed):
    rng = random.Random(seed)
    kernels = extract_kernels(draw_graph(rng, steps=14))
    scratch = [rng.choice([0, 1, 100, 5000]) for _ in kernels.calls]
    plan = plan_memory(kernels, scratch)
    for step in range(len(kernels.calls)):
        written = {value for call in kernels.calls[: step + 1] for value in call.outputs}
        needed = {kernels.storage(value) for call in kernels.calls[step:] for value in call.inputs + call.outputs}
        blocks = [(plan.scratch[step], scratch[step])] * bool(scratch[step]) + [
            (plan.places[value].number, kernels.graph.types[value].nbytes)
            for value in written & needed
            if plan.places[value].space == "arena"
        ]
        for (start, size), (following, _) in itertools.pairwise([*sorted(blocks), (plan.arena_bytes, 0)]):
            assert start % 64 == 0
            assert start + size <= following


def test_the_arena_does_not_grow_with_depth():
    def arena(layers):
        kernels = extract_kernels(encoder(layers))
        return plan_memory(kernels, [100] * len(kernels.calls)).arena_bytes

    assert arena(12) == arena(3)
