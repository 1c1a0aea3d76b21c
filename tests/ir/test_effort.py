"""Short documents that ask for boundless work. The budgets are cut here, so that each is reached at once."""

import pytest

from tests.harness import HOST
from tests.programs import chain
from tunewright import ir
from tunewright.codegen import generate
from tunewright.errors import ProgramError, ScheduleError
from tunewright.scheduler import Schedule, Step, Trace, replay
from tunewright.search import Space


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    for name in ("ir.serialize.MAX_EFFORT", "scheduler.replaying.MAX_SCHEDULING_EFFORT", "codegen.kernel.MAX_EFFORT"):
        monkeypatch.setattr(f"tunewright.{name}", 50_000)


def test_thousands_of_conditions_are_refused():
    document = ir.program_to_json(chain((64, 64)))
    row, column = [1, "axis", 0], [1, "axis", 1]
    tests = [[-n, [n + 1, "axis", 0], [-1, "axis", 1]] for n in range(1, 3000)]
    document["blocks"][0]["nodes"] = [
        ["load", 0, [[1, row], [0, column]]],
        ["const", "float32", 1],
        ["when", tests, 0, 1],
    ]
    with pytest.raises(ProgramError, match="too long to check"):
        ir.program_from_json(document)


def test_choices_that_double_the_work_at_each_level_are_refused():
    def element(i, j):
        value = ir.const(1)
        for _ in range(40):
            value = ir.when((i > 0) & (j > 0), 0, value) + ir.when((i > 1) & (j > 1), 0, value)
        return value

    with pytest.raises(ProgramError, match="too many conditions"):
        ir.build_program([], [ir.compute((4, 4), element)])


def test_a_long_chain_of_lookups_is_refused():
    table = ir.placeholder((8,), "int64")

    def element(i):
        for _ in range(140):
            i = ir.lookup(table[i], 8)
        return table[i]

    with pytest.raises(ProgramError, match="more than 32 deep"):
        ir.compute((8,), element)


def test_inlining_that_doubles_at_each_step_is_refused():
    first = last = ir.placeholder((1 << 24,))
    for level in reversed(range(24)):
        last = ir.compute((1 << level,), lambda i, x=last: x[2 * i] + x[2 * i + 1])
    trace = Trace(tuple(Step("compute_inline", {"block": f"b{number}"}) for number in range(23)))
    with pytest.raises(ScheduleError, match="too long to replay"):
        replay(ir.build_program([first], [last]), trace)


def test_steps_that_change_nothing_count_too():
    with pytest.raises(ScheduleError, match="too long to replay"):
        replay(chain((4,)), Trace((Step("merge_axes", {}),) * 9000))


def test_a_version_for_each_corner_of_many_uneven_tiles_is_refused():
    schedule = Schedule(chain((7,) * 16))
    outer, inner = zip(
        *(schedule.split(loop, [None, 4]) for loop in schedule.get_loops(schedule.blocks()[0])), strict=True
    )
    schedule.reorder(outer + inner)
    for loop in inner:
        schedule.unroll(loop)
    with pytest.raises(ScheduleError, match="too long to write out"):
        generate(schedule.program, HOST)


def test_a_search_refuses_a_program_that_the_rules_would_work_on_for_ever():
    first = last = ir.placeholder((64, 64))
    for _ in range(64):
        last = ir.compute((64, 64), lambda i, j, x=last: x[(i * 3 + j) % 64, (i + j * 5) // 7 % 64])
    with pytest.raises(ScheduleError, match="too long to schedule"):
        Space(ir.build_program([first], [last]), HOST)
