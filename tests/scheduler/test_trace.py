import contextlib
import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import assert_same_results
from tests.ir.test_serialize import places
from tests.programs import chain, matmul
from tests.random_programs import random_program, random_schedule
from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.scheduler import Schedule, Trace, replay

seeds = st.integers(0, 1 << 32)


@settings(max_examples=250)
@given(seeds)
def test_any_accepted_sequence_of_primitives_keeps_the_results_and_replays(seed):
    rng = random.Random(seed)
    program = random_program(rng)
    schedule = random_schedule(program, rng)
    assert_same_results(program, schedule)
    trace = Trace.from_json(json.loads(json.dumps(schedule.trace.to_json())))
    assert trace == schedule.trace
    assert replay(ir.program_from_json(ir.program_to_json(program)), trace).trace == trace
    assert str(replay(program, trace)) == str(schedule)


def tiled(program, **options):
    schedule = Schedule(program, **options)
    loop = schedule.get_loops(schedule.blocks()[-1])[0]
    schedule.split(loop, schedule.sample_tiles("rows", loop, levels=3, largest_inner=8))
    return schedule


def test_a_trace_prints_its_decisions_and_steps():
    assert str(tiled(matmul(48, 4, 4), decisions={"rows": (2, 4, 6)}).trace) == (
        "# rows = [2, 4, 6]\nl0, l1, l2 = get_loops(block=b0)\nl3, l4, l5 = split(loop=l0, factors=[2, 4, 6])"
    )


def test_sampled_tiles_cover_the_loop_and_follow_the_seed():
    drawn = [tiled(matmul(50, 4, 4), rng=random.Random(seed)).trace.decisions["rows"] for seed in [*range(20), 0]]
    assert all(math.prod(factors) >= 50 and max(factors[1:]) <= 8 for factors in drawn)
    assert len(set(drawn)) > 5
    assert drawn[0] == drawn[-1]


def test_a_decision_that_is_no_longer_a_choice_falls_back_to_the_default():
    assert Schedule(chain((4,)), decisions={"unroll": 3}).sample_categorical("unroll", [1, 2, 4]) == 1


@pytest.mark.parametrize("depth", range(3))
def test_every_sampled_compute_location_is_legal(depth):
    program = chain((6, 5))
    schedule = Schedule(program, decisions={"place": depth})
    producer = schedule.get_block("b")
    if loop := schedule.sample_compute_location("place", producer):
        schedule.compute_at(producer, loop)
    assert schedule.decisions[0].choices == (0, 1, 2)
    assert len(schedule.loops_around(producer)) == 2 + depth
    assert_same_results(program, schedule)


def test_the_key_follows_the_steps_alone():
    trace = tiled(matmul(48, 4, 4)).trace
    assert Trace(trace.steps).key == trace.key != Trace(trace.steps[:1]).key


def test_a_trace_of_another_program_names_the_step_that_does_not_fit():
    with pytest.raises(ScheduleError, match=r"Step 1 of the trace.*here it gives l0\."):
        replay(chain((48,)), tiled(matmul(48, 4, 4)).trace)


@pytest.mark.parametrize("name", ["__init__", "blocks", "sample_tiles"])
def test_only_primitives_are_replayed(name):
    with pytest.raises(ScheduleError, match="no such primitive"):
        replay(chain((4,)), Trace.from_json(Trace().to_json() | {"steps": [[name, {}, []]]}))


@settings(max_examples=200)
@given(seeds, st.sampled_from([None, True, -1, 0, 5, 1 << 62, 1.5, "", "l0", "b0", "split", [], [None], [[]], {}]))
def test_a_damaged_trace_replays_soundly_or_gives_our_error(seed, junk):
    rng = random.Random(seed)
    program = random_program(rng)
    document = json.loads(json.dumps(random_schedule(program, rng, attempts=8).trace.to_json()))
    container, key = rng.choice(list(places(document)))
    container[key] = junk
    with contextlib.suppress(ScheduleError):
        ir.verify(replay(program, Trace.from_json(document)).program)
