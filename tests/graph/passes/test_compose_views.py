import random

import pytest

from tests.graph.models import Model, checked_kernels, kernel_operators


def test_transposes_that_cancel_leave_nothing():
    model = Model()
    there = model.apply("transpose", model.input("x", (2, 3, 4)), perm=(1, 2, 0))
    assert kernel_operators(model.returning(model.apply("transpose", there, perm=(2, 0, 1)))) == []


def test_moving_an_axis_of_extent_one_is_free():
    model = Model()
    assert (
        kernel_operators(model.returning(model.apply("transpose", model.input("x", (1, 5, 1)), perm=(1, 2, 0)))) == []
    )


def test_transposes_compose_through_reshapes():
    model = Model()
    x = model.apply("transpose", model.input("x", (2, 5, 3, 4)), perm=(0, 2, 1, 3))
    x = model.apply("transpose", model.apply("reshape", x, to=(6, 5, 4)), perm=(0, 2, 1))
    assert kernel_operators(model.returning(model.apply("reshape", x, to=(2, 3, 4, 5)))) == ["transpose"]


@pytest.mark.parametrize("seed", range(30))
def test_random_chains_move_the_same_elements(seed):
    rng, model = random.Random(seed), Model()
    x = model.input("x", (2, 3, 4))
    for _ in range(4):
        shape = rng.choice([(24,), (6, 4), (2, 12), (3, 8), (2, 3, 4), (2, 1, 2, 6), (1, 4, 6)])
        x = model.apply("reshape", x, to=shape)
        x = model.apply("transpose", x, perm=tuple(rng.sample(range(len(shape)), len(shape))))
    checked_kernels(model.returning(x))
