"""Whatever the rules sample is right, and the defaults have the intended shape."""

import contextlib
import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import HOST, assert_same_results
from tests.programs import matmul, row_sums
from tests.random_programs import random_program
from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.ops import parse_spec
from tunewright.rules import DEFAULT_RULES, Rule, apply_rules
from tunewright.scheduler import replay
from tunewright.target import Target

AVX2 = Target.named("avx2", 2)
RUNNABLE = [HOST, Target.host(1), *([Target.named("baseline", 3)] if HOST.architecture == "x86_64" else [])]


def sampled(program, target, rng):
    for _ in range(20):
        with contextlib.suppress(ScheduleError):
            return apply_rules(program, target, rng=rng)
    raise AssertionError("the postprocessors reject nearly everything")


@settings(max_examples=250)
@given(st.integers(0, 1 << 32), st.sampled_from(RUNNABLE), st.booleans())
def test_random_programs_under_the_rules(seed, target, is_default):
    rng = random.Random(seed)
    program = random_program(rng)
    schedule = apply_rules(program, target) if is_default else sampled(program, target, rng)
    assert_same_results(program, schedule, target)
    assert apply_rules(program, target, decisions=schedule.trace.decisions).trace == schedule.trace
    assert str(replay(program, schedule.trace)) == str(schedule)


@pytest.mark.parametrize(
    "spec",
    [
        "matmul:m=1,n=1,k=1,constant_b=true",
        "matmul:m=67,n=131,k=601",
        "matmul:m=1,n=257,k=700",
        "matmul:m=301,n=1,k=509",
        "matmul:m=2,n=3,k=40009",
        "dense:m=50,n=97,k=33",
        "conv2d:in_channels=5,out_channels=33,height=23,width=17,kernel=3,padding=1",
        "conv2d:in_channels=3,out_channels=16,height=30,width=30,kernel=7,stride=2,padding=3",
        "conv2d:in_channels=80,out_channels=17,height=7,width=7,kernel=3,padding=1,channels_last=true",
        "conv2d:in_channels=9,out_channels=9,groups=9,height=31,width=33,kernel=3,padding=1",
        "softmax:shape=67x129",
        "layer_norm:shape=1x70001",
    ],
)
def test_real_layers_of_awkward_sizes(spec):
    program, rng = parse_spec(spec).program, random.Random(0)
    for schedule in [apply_rules(program, HOST), *(sampled(program, HOST, rng) for _ in range(5))]:
        assert_same_results(program, schedule)


def kinds(schedule, name):
    return [loop.kind for loop in schedule.loops_around(schedule.get_block(name)) if loop.extent > 1]


def test_a_users_own_contraction_is_tiled_packed_and_fused_like_a_matmul():
    x, y = ir.placeholder((200, 64), name="x"), ir.placeholder((300, 64), name="y", constant=True)
    k = ir.reduce_axis(64)
    distance = ir.compute((200, 300), lambda i, j: ir.sum_over(abs(x[i, k] - y[j, k]), k), "distance")
    program = ir.build_program([x, y], [ir.compute((200, 300), lambda i, j: -distance[i, j], "score")])
    schedule = apply_rules(program, AVX2)
    assert kinds(schedule, "distance")[0] == "parallel"
    assert kinds(schedule, "distance")[-2:] == ["unrolled", "vectorized"]
    assert not schedule.is_alone(schedule.get_block("score"))
    assert [buffer.name for buffer in schedule.program.prepared] == ["y_cache"]
    assert_same_results(program, apply_rules(program, HOST))


@pytest.mark.parametrize("spec", ["softmax:shape=256x256", "layer_norm:shape=128x768"])
def test_row_reductions_are_one_parallel_nest_that_reduces_in_lanes(spec):
    (nest,) = (program := apply_rules(parse_spec(spec).program, AVX2).program).body
    assert nest.kind == "parallel"
    assert {(loops[-1].kind, loops[-1].role) for block, loops in program.walk() if block.stage.reduce} == {
        ("vectorized", "reduce")
    }


def test_a_long_sum_to_one_value_is_shared_among_threads():
    program = row_sums(1, 100_003)
    assert kinds(apply_rules(program, AVX2), "sums_partial")[0] == "parallel"
    assert_same_results(program, apply_rules(program, HOST))


@pytest.mark.parametrize(("rows", "is_each_row_shared"), [(3, True), (4, False), (5, False)])
def test_long_rows_that_would_leave_a_thread_idle_are_each_shared(rows, is_each_row_shared):
    program = parse_spec(f"softmax:shape={rows}x40009").program
    schedule = apply_rules(program, dataclasses.replace(HOST, threads=2))
    assert (len(schedule.program.body) > 1) == is_each_row_shared
    assert ("sum_partial" in [block.name for block in schedule.program.blocks]) == is_each_row_shared
    assert_same_results(program, schedule)


def test_a_one_by_one_convolution_becomes_a_matmul():
    program = apply_rules(parse_spec("conv2d:height=7,width=7,kernel=1,padding=0").program, AVX2).program
    assert max(len(block.stage.axes) for block in program.blocks) == 3


def test_a_candidate_with_far_too_much_code_is_rejected_but_never_the_default():
    class UnrollEverything(Rule):
        def apply(self, schedule, block, target):
            if schedule.sample_categorical("unroll", [False, True]):
                for loop in schedule.get_loops(block):
                    schedule.unroll(loop)

    rules = [UnrollEverything(), *DEFAULT_RULES]
    assert "vectorized" in kinds(apply_rules(matmul(32, 32, 32), AVX2, rules=rules), "c")
    with pytest.raises(ScheduleError, match="unrolls to about"):
        apply_rules(matmul(32, 32, 32), AVX2, rules=rules, decisions={"unroll": True})


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize("columns", [176, 320, 1000])
def test_the_few_tiles_of_a_single_row_keep_both_threads_busy(isa, columns):
    target = dataclasses.replace(AVX2, isa=isa, threads=2)
    decisions = apply_rules(parse_spec(f"dense:m=1,n={columns},k=2048").program, target).trace.decisions
    width = decisions["b0.register_tile"][1] * target.lanes(4)
    tiles = -(-columns // width)
    assert -(-tiles // 2) * width <= 0.6 * columns


@pytest.mark.parametrize("columns", [1, 16])
def test_a_tile_holds_no_more_rows_than_the_cache_can_where_they_share_a_set(columns):
    target = dataclasses.replace(AVX2, isa="avx512")
    rows = {
        depth: apply_rules(matmul(1000, columns, depth), target).trace.decisions["b0.register_tile"][3]
        for depth in (1024, 1040)
    }
    assert rows[1024] <= 8 < rows[1040]


@pytest.mark.parametrize(
    ("isa", "options", "is_inlined"),
    [("avx2", "", False), ("avx2", ",stride=2", True), ("avx2", ",channels_last=true", True), ("avx512", "", True)],
)
def test_a_depthwise_window_pads_as_it_reads_where_the_masks_are_cheap(isa, options, is_inlined):
    spec = f"conv2d:in_channels=24,out_channels=24,groups=24,height=30,width=30,kernel=3,padding=1{options}"
    schedule = apply_rules(parse_spec(spec).program, dataclasses.replace(AVX2, isa=isa))
    assert ("pad" not in [block.name for block in schedule.program.blocks]) == is_inlined
