"""Kernels for CPUs other than this one: run where that can be done, and otherwise read."""

import random
import re

import numpy as np
import pytest

from tests.codegen.test_generate import innermost_loops
from tests.fuzz.planting import planted_read
from tests.harness import assert_same_results, run
from tests.programs import chain, matmul
from tests.rules.test_pipeline import sampled
from tests.rules.test_tensorize import convolution, extreme_inputs
from tunewright.codegen import assembly, generate
from tunewright.ops import parse_spec
from tunewright.rules import apply_rules
from tunewright.scheduler import Schedule
from tunewright.target import Target

SPECS = [
    "matmul:m=67,n=37,k=131",
    "dense:m=1,n=97,k=33",
    "conv2d:in_channels=5,out_channels=33,height=11,width=9,kernel=3,stride=2,padding=1",
    "conv2d:in_channels=9,out_channels=9,groups=9,height=13,width=15,kernel=3,padding=1",
    "softmax:shape=67x129",
    "gelu:shape=3x1001",
]
MULTIPLY = r"(vfmadd\w+ps|vpmaddwd|vpdp\w+)\s.*%zmm"

runnable = pytest.mark.parametrize(
    "target", [Target.named(name, 2) for name in ("baseline", "neon", "neon_dot")], ids=lambda target: target.isa
)


@pytest.fixture(autouse=True)
def on_x86():
    if Target.host().architecture != "x86_64":
        pytest.skip("These tests reach the other targets from x86-64.")


@runnable
@pytest.mark.parametrize("spec", SPECS)
def test_float_kernels_are_right(spec, target):
    """The two NEON targets differ in integers alone, so one takes the default schedule and the other a sampled one."""
    program = parse_spec(spec).program
    schedule = sampled(program, target, random.Random(0)) if target.dot_products else apply_rules(program, target)
    assert_same_results(program, schedule, target)


@runnable
@pytest.mark.parametrize("shape", [(9, 19, 17, 3), (6, 33, 5, 1, "uint8")])
def test_integer_kernels_are_exact(shape, target):
    program = convolution(*shape)
    assert_same_results(program, apply_rules(program, target), target, extreme_inputs(program))


@pytest.mark.parametrize("place", [-1, 5])
def test_the_emulator_catches_a_stray_read(place):
    planted = planted_read(lambda name, size: place if name == "a" else None)
    with planted, pytest.raises(AssertionError, match="ended with -11"):
        run(chain((5,)), [np.ones(5, np.float32)], Target.named("neon", 1))


def hot_loops(schedule, target):
    text = assembly(generate(schedule.program, target).text, target)
    return [loop for loop in innermost_loops(text) if re.search(MULTIPLY, loop)]


def spills(loops):
    return [line for loop in loops for line in loop.splitlines() if re.search(r"%[xyz]mm", line) and "(%rsp" in line]


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("avx512", matmul(197, 768, 768, constant=True)),
        ("avx512", convolution(14, 64, 64, 3)),
        ("avx512_vnni", matmul(197, 768, 768, constant=True)),
        ("avx512_vnni", convolution(14, 64, 64, 3)),
        ("avx512_vnni", convolution(14, 64, 64, 3, "uint8")),
    ],
)
def test_the_best_register_tiles_of_avx512_never_spill(name, program):
    target = Target.named(name, 2)
    decision = next(each for each in apply_rules(program, target).decisions if each.name.endswith(".register_tile"))
    for tile in decision.choices[:3]:
        loops = hot_loops(apply_rules(program, target, decisions={decision.name: tile}), target)
        assert max(len(re.findall(MULTIPLY, loop)) for loop in loops) >= 16, tile
        assert not spills(loops), tile


def test_a_tile_of_more_vectors_than_registers_is_seen_to_spill():
    schedule = Schedule(matmul(10, 64, 100))
    rows, columns, depth = schedule.get_loops(schedule.get_block("c"))
    schedule.reorder([depth, rows, columns])
    schedule.unroll(rows)
    schedule.vectorize(columns)
    assert spills(hot_loops(schedule, Target.named("avx512", 1)))
