"""Transformations that compose without losing a guard. Each is run between guard zones."""

import pytest

from tests.harness import assert_same_results
from tests.programs import chain, row_sums
from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.scheduler import Schedule


def staged(shape, last_shape, last):
    a = ir.placeholder(shape, name="a")
    b = ir.compute(shape, lambda *i: a[i] * 2, "b")
    return ir.build_program([a], [ir.compute(last_shape, lambda *i: last(b, *i), "c")])


def blocks(program):
    schedule = Schedule(program)
    return schedule, *schedule.blocks()


def test_a_crop_folded_into_its_producer_gets_a_guard():
    program = staged((128, 128), (127, 127), lambda b, i, j: b[i, j] + 1)
    schedule, _, c = blocks(program)
    schedule.reverse_compute_inline(c)
    assert len(schedule.block(c).guard) == 2
    assert_same_results(program, schedule)


def test_a_pad_cannot_be_folded_into_its_producer_or_follow_its_loops():
    schedule, b, c = blocks(staged((128, 128), (256, 128), lambda b, i, j: ir.when(i < 128, b[i, j], 0)))
    with pytest.raises(ScheduleError, match='part of "c" would go unwritten'):
        schedule.reverse_compute_inline(c)
    with pytest.raises(ScheduleError, match='part of "c" would go unwritten'):
        schedule.reverse_compute_at(c, schedule.get_loops(b)[0])


def test_a_producers_guard_survives_folding():
    program = chain((127, 128))
    schedule, b, c = blocks(program)
    schedule.split(schedule.get_loops(b)[0], [1, 128])
    schedule.reverse_compute_inline(c)
    assert len(schedule.block(c).guard) == 1
    assert_same_results(program, schedule)


@pytest.mark.parametrize("depth", range(4))
def test_a_copy_inside_a_padded_windows_loops_is_clipped(depth):
    image, p, q = ir.placeholder((9, 10), name="image"), ir.reduce_axis(3), ir.reduce_axis(3)
    copy = ir.compute((9, 10), lambda y, x: image[y, x], "copy")

    def window(y, x):
        return ir.sum_over(
            ir.when((y + p).within(1, 10) & (x + q).within(1, 11), copy[y + p - 1, x + q - 1], 0), [p, q]
        )

    program = ir.build_program([image], [ir.compute((9, 10), window, "window")])
    schedule, producer, consumer = blocks(program)
    schedule.compute_at(producer, schedule.get_loops(consumer)[depth])
    assert_same_results(program, schedule)


def test_a_write_cache_copies_back_all_of_an_uneven_split():
    program = chain((120,))
    schedule, _, c = blocks(program)
    outer, _ = schedule.split(schedule.get_loops(c)[0], [16, 8])
    copy = schedule.cache_write(c)
    assert_same_results(program, schedule)
    schedule.reverse_compute_at(copy, outer)
    assert_same_results(program, schedule)


@pytest.mark.parametrize("split_first", [True, False])
def test_a_split_producer_inside_a_split_consumer(split_first):
    program = chain((48,))
    schedule, b, c = blocks(program)
    outer, _ = schedule.split(schedule.get_loops(c)[0], [None, 32])
    if split_first:
        schedule.split(schedule.get_loops(b)[0], [None, 10])
    schedule.compute_at(b, outer)
    if not split_first:
        schedule.split(schedule.get_loops(b)[-1], [None, 10])
    assert_same_results(program, schedule)


@pytest.mark.parametrize("factored", [0, 1])
def test_rfactor_of_an_uneven_split_guards_the_partial_stage_alone(factored):
    program = row_sums(128, 128)
    schedule, sums = blocks(program)
    partial = schedule.rfactor(schedule.split(schedule.get_loops(sums)[1], [13, 10])[factored])
    assert schedule.block(partial).stage.buffer.shape == ((13, 10)[factored], 128)
    assert "< 128 else 0.0" in str(schedule.block(partial).stage.value)
    assert "else" not in str(schedule.block(sums).stage.value)
    assert not schedule.block(sums).guard
    assert_same_results(program, schedule)


def test_a_partial_result_that_no_element_reaches_is_the_identity():
    program = row_sums(3, 5)
    schedule, sums = blocks(program)
    schedule.rfactor(schedule.split(schedule.get_loops(sums)[1], [4, 4])[0])
    assert_same_results(program, schedule)


def test_a_placed_producer_computes_only_its_tile():
    schedule, b, c = blocks(staged((66, 66), (64, 64), lambda b, i, j: b[i, j] + b[i + 2, j + 1]))
    i, j = schedule.get_loops(c)
    (rows, row), (columns, column) = schedule.split(i, [None, 8]), schedule.split(j, [None, 16])
    schedule.reorder([rows, columns, row, column])
    schedule.compute_at(b, columns)
    assert [loop.extent for loop in schedule.loops_around(b)[2:]] == [10, 17]
