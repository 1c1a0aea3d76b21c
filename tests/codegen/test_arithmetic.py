"""Every operation on every type's awkward values, as scalars and as vectors, against NumPy."""

import itertools

import numpy as np
import pytest

from tests.harness import run
from tunewright import ir
from tunewright.ir.dtypes import DTYPES, FLOATS
from tunewright.ir.expr import OPERATIONS
from tunewright.scheduler import Schedule


def awkward(dtype):
    if dtype in FLOATS:
        return np.array([0, -0.0, 1, -1, 0.5, 2.5, -3.5, 7, 300, -300, 3e9, -1e19, np.inf, -np.inf, np.nan], dtype)
    if dtype == "bool":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, limits.bits, limits.max, limits.min, *([-1, -2, -7] if limits.min else [])], dtype)


def check(dtype, functions, vectorize):
    first, second = np.array(list(itertools.product(awkward(dtype), repeat=2)), dtype).T
    x, y = (ir.placeholder(first.shape, dtype) for _ in range(2))
    outputs = [
        ir.compute(first.shape, lambda i, f=function: f(x[i], y[i]), name) for name, function in functions.items()
    ]
    program = ir.build_program([x, y], outputs)
    schedule = Schedule(program)
    for block in schedule.blocks() if vectorize else ():
        schedule.vectorize(schedule.split(schedule.get_loops(block)[0], [None, 7])[1])
    results = zip(functions, run(schedule.program, [first, second]), ir.evaluate(program, [first, second]), strict=True)
    for name, got, expected in results:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(expected.dtype).eps, err_msg=name)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=name)


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_operations_and_casts(dtype, vectorize):
    functions = {
        name: lambda *values, name=name, arity=arity: ir.call(name, *values[:arity])
        for name, (arity, dtypes) in OPERATIONS.items()
        if dtype in dtypes
    }
    functions |= {f"to {other}": lambda x, _, other=other: x.astype(other) for other in DTYPES}
    functions["select"] = lambda x, y: ir.select(x < y, y, x)
    functions["max with a constant"] = lambda x, _: ir.maximum(1, x)
    check(dtype, functions, vectorize)


@pytest.mark.parametrize("reducer", ["max", "min", "sum"])
def test_a_nan_in_any_lane_reaches_a_reductions_result(reducer):
    x, k = ir.placeholder((20, 19)), ir.reduce_axis(19)
    schedule = Schedule(ir.build_program([x], [ir.compute((20,), lambda i: ir.reduce_over(reducer, x[i, k], k))]))
    schedule.vectorize(schedule.get_loops(schedule.blocks()[0])[1])
    (got,) = run(schedule.program, [np.where(np.eye(20, 19), np.nan, 1).astype(np.float32)])
    assert np.isnan(got).tolist() == [True] * 19 + [False]
