import pytest

import tunewright as tw
from tests.harness import HOST, assert_same_results
from tunewright import ir
from tunewright.rules import InlineConstantScalars, MultiLevelTiling, apply_rules


def names(schedule):
    return [block.name for block in schedule.program.blocks]


def test_a_scalar_that_is_the_only_block_and_the_output_stays():
    program = ir.build_program([], [ir.compute((), lambda: 1.0, "fill")])
    assert names(apply_rules(program, HOST, rules=[InlineConstantScalars()])) == ["fill"]
    assert_same_results(program, apply_rules(program, HOST))


def test_a_scalar_that_is_an_output_and_feeds_a_block_stays():
    x, two = ir.placeholder((9,)), ir.compute((), lambda: 2.0, "two")
    program = ir.build_program([x], [two, ir.compute((9,), lambda i: x[i] * two[()], "scaled")])
    schedule = apply_rules(program, HOST)
    assert names(schedule) == ["two", "scaled"]
    assert_same_results(program, schedule)


def test_a_scalar_in_a_convolutions_epilogue_is_inlined_so_that_the_epilogue_fuses():
    x, w = ir.placeholder((8, 66)), ir.placeholder((16, 8, 3), constant=True)
    c, tap = ir.reduce_axis(8), ir.reduce_axis(3)
    conv = ir.compute((16, 64), lambda o, i: ir.sum_over(x[c, i + tap] * w[o, c, tap], [c, tap]), "conv")
    half = ir.compute((), lambda: 0.5, "half")
    program = ir.build_program([x, w], [ir.compute((16, 64), lambda o, i: conv[o, i] * half[()], "scaled")])

    without = apply_rules(program, HOST, rules=[MultiLevelTiling()])
    assert without.is_alone(without.get_block("scaled"))
    schedule = apply_rules(program, HOST, rules=[InlineConstantScalars(), MultiLevelTiling()])
    assert "half" not in names(schedule)
    assert not schedule.is_alone(schedule.get_block("scaled"))
    assert_same_results(program, schedule)


@pytest.mark.parametrize(("spec", "expected"), [("full:value=1", 1.0), ("full:shape=2x3,value=7", [[7.0] * 3] * 2)])
def test_a_fill_tunes_and_returns_its_value(spec, expected):
    assert tw.tune(spec, trials=4).trials >= 1
    assert tw.compile(spec).run({})[0].tolist() == expected
