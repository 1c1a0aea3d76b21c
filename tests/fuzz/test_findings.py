"""Faults that the fuzzers found, each widened to its kind."""

import itertools

import pytest

from tests.harness import HOST, assert_same_results
from tests.random_stages import NARROW
from tunewright import ir
from tunewright.rules import apply_rules
from tunewright.target import INSTRUCTION_SETS, Target


@pytest.mark.parametrize("dtypes", list(itertools.product(NARROW, repeat=2)), ids="-".join)
def test_a_product_of_any_two_narrow_types_has_a_default_schedule_on_every_target(dtypes):
    a, b, k = ir.placeholder((3, 9), dtypes[0]), ir.placeholder((9, 5), dtypes[1]), ir.reduce_axis(9)
    c = ir.compute((3, 5), lambda i, j: ir.sum_over(a[i, k].astype("int32") * b[k, j].astype("int32"), k))
    program = ir.build_program([a, b], [c])
    for name in INSTRUCTION_SETS:
        ir.verify(apply_rules(program, Target.named(name, 1)).program)
    assert_same_results(program, apply_rules(program, HOST))
