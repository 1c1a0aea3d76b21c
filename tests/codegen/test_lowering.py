"""Schedules in which one pass of lowering could undo what another relies on."""

import pytest

from tests.harness import assert_same_results
from tunewright import ir
from tunewright.scheduler import Schedule


def doubled_then(shape, last_shape, last, *, constant=False):
    a = ir.placeholder(shape, name="a", constant=constant)
    b = ir.compute(shape, lambda *i: a[i] * 2, "b")
    program = ir.build_program([a], [ir.compute(last_shape, lambda *i: last(b, *i), "c")])
    schedule = Schedule(program)
    return program, schedule, *schedule.blocks()


@pytest.mark.parametrize("mark", ["vectorize", "unroll"])
def test_an_empty_tile_of_one_block_does_not_skip_its_neighbour(mark):
    program, schedule, b, c = doubled_then((2, 11), (2, 24), lambda b, i, j: ir.when(j < 11, b[i, j], 1))
    i, j = schedule.get_loops(c)
    tiles, _ = schedule.split(j, [None, 8])
    schedule.reorder([tiles, i])
    schedule.compute_at(b, i)
    schedule.unroll(i)
    getattr(schedule, mark)(schedule.get_loops(b)[-1])
    assert_same_results(program, schedule)


def test_the_interior_of_a_tile_is_that_of_its_widest_version():
    program, schedule, _, c = doubled_then((9, 8), (9, 11), lambda b, i, j: ir.when(j % 8 <= i, b[i, j % 8], 100))
    outer, inner = schedule.split(schedule.get_loops(c)[1], [None, 8])
    schedule.unroll(outer)
    schedule.vectorize(inner)
    assert_same_results(program, schedule)


@pytest.mark.parametrize("place", [-5, 100])
def test_a_producer_whose_only_read_is_never_reached_can_be_placed(place):
    program, schedule, b, c = doubled_then(
        (8,), (4, 8), lambda b, i, j: ir.when(j >= 3, ir.when(j < 2, b[place], 1), 2)
    )
    schedule.compute_at(b, schedule.get_loops(c)[0])
    assert_same_results(program, schedule)


def test_a_prefetched_constant_may_be_placed_afterwards():
    program, schedule, b, c = doubled_then((2, 20), (3, 2, 20), lambda b, n, i, j: b[i, j], constant=True)
    schedule.prefetch(b)
    _, i, j = schedule.get_loops(c)
    schedule.compute_at(b, i)
    schedule.vectorize(j)
    assert_same_results(program, schedule)


def test_an_offset_beyond_64_bits_is_harmless_where_it_is_not_read():
    program, schedule, _, c = doubled_then((2, 64), (3, 64), lambda b, i, j: ir.when(i < 1, b[i * (1 << 60), j], 1))
    schedule.vectorize(schedule.get_loops(c)[1])
    assert_same_results(program, schedule)
