import contextlib
import random

import numpy as np
import pytest

from tests.harness import HOST, run
from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.ops import parse_spec
from tunewright.rules import apply_rules
from tunewright.scheduler import Schedule


def convolution(parameters):
    return parse_spec(f"conv2d:{parameters}").program


def assert_close(program, schedule):
    """To a hundred-thousandth of the result's scale, on inputs that are not exact in binary."""
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(buffer.shape, np.float32) for buffer in program.inputs]
    (expected,), (got,) = ir.evaluate(program, inputs), run(schedule.program, inputs)
    np.testing.assert_allclose(got.reshape(expected.shape), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    "parameters",
    [
        "in_channels=37,out_channels=33,height=14,width=9,padding=1",
        "batch=2,in_channels=32,out_channels=48,height=5,width=10,padding=0,channels_last=true",
    ],
)
def test_the_rule_offers_it_and_it_is_accurate(parameters, tile):
    program = convolution(parameters)
    decision = next(each for each in apply_rules(program, HOST).decisions if each.name.endswith(".winograd"))
    assert decision.value == 0
    schedule = apply_rules(program, HOST, decisions={decision.name: tile})
    assert "winograd" in [step.primitive for step in schedule.trace.steps]
    assert_close(program, schedule)
    with contextlib.suppress(ScheduleError):
        schedule = apply_rules(program, HOST, decisions={decision.name: tile}, rng=random.Random(tile))
    assert_close(program, schedule)


def windowed(parameters):
    program = convolution(parameters)
    schedule = Schedule(program)
    return program, schedule, next(block for block in schedule.blocks() if schedule.block(block).stage.reduce)


def test_the_primitive_alone_is_right():
    program, schedule, block = windowed("in_channels=4,out_channels=3,height=7,width=3,padding=1")
    schedule.winograd(block, 4)
    assert_close(program, schedule)


@pytest.mark.parametrize(
    ("parameters", "tile", "message"),
    [
        ("kernel=5", 4, "not a 3x3 window"),
        ("stride=2", 4, "not a 3x3"),
        ("dilation=2", 2, "not a 3x3"),
        ("kernel=3", 3, "2 or 4"),
    ],
)
def test_refusals(parameters, tile, message):
    _, schedule, block = windowed(parameters)
    with pytest.raises(ScheduleError, match=message):
        schedule.winograd(block, tile)
