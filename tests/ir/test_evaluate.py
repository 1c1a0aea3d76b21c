"""The evaluator is the reference for everything else, so it is held to plain NumPy."""

import importlib
import math

import numpy as np
import pytest

from tests.programs import elementwise, matmul, row_sums
from tunewright import ir
from tunewright.errors import IndexOutOfRangeError, TunewrightError

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.fixture(params=[1 << 21, 7], ids=["whole", "in chunks"])
def _chunks(request, monkeypatch):
    monkeypatch.setattr(importlib.import_module("tunewright.ir.evaluate"), "CHUNK", request.param)


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize("shape", [(5, 7, 9), (1, 1, 1), (3, 4, 0), (0, 4, 3)])
def test_matmul(shape):
    m, n, k = shape
    a, b = floats(m, k), floats(k, n)
    np.testing.assert_allclose(ir.evaluate(matmul(m, n, k), [a, b])[0], a @ b, atol=1e-5)


@pytest.mark.usefixtures("_chunks")
def test_a_padded_strided_window():
    x, w, k = ir.placeholder((11,)), ir.placeholder((3,)), ir.reduce_axis(3)
    y = ir.compute((6,), lambda i: ir.sum_over(ir.when((2 * i + k).within(1, 12), x[2 * i + k - 1], 0) * w[k], k))
    data, taps = floats(11), floats(3)
    expected = np.correlate(np.pad(data, 1), taps)[::2]
    np.testing.assert_allclose(ir.evaluate(ir.build_program([x, w], [y]), [data, taps])[0], expected, atol=1e-5)


@pytest.mark.usefixtures("_chunks")
def test_sums_scans_and_broadcast_inputs():
    data = floats(5, 9)
    np.testing.assert_allclose(ir.evaluate(row_sums(5, 9), [data])[0], data.sum(1), atol=1e-5)
    ones = np.broadcast_to(np.float32(1), (5, 9))
    np.testing.assert_array_equal(ir.evaluate(matmul(5, 5, 9), [ones, ones.T])[0], np.full((5, 5), 9))
    x = ir.placeholder((5, 9))
    running = ir.build_program([x], [ir.scan((5, 9), lambda i, j: x[i, j], 1)])
    np.testing.assert_allclose(ir.evaluate(running, [data])[0], data.cumsum(1), atol=1e-5)


def test_erf_agrees_with_the_c_library():
    x = np.linspace(-7, 7, 1001)
    (got,) = ir.evaluate(elementwise(lambda v: ir.call("erf", v), "float64", length=1001), [x])
    np.testing.assert_allclose(got, [math.erf(value) for value in x], rtol=1e-14)


def test_a_lookup_is_checked_only_where_it_is_read():
    table, rows = ir.placeholder((4,)), ir.placeholder((3,), "int32")
    y = ir.compute((3,), lambda i: ir.when(i < 2, table[ir.lookup(rows[i], 4)], -1))
    program, data = ir.build_program([table, rows], [y]), np.float32([10, 11, 12, 13])
    np.testing.assert_array_equal(ir.evaluate(program, [data, np.int32([3, 0, 99])])[0], [13, 10, -1])
    with pytest.raises(IndexOutOfRangeError):
        ir.evaluate(program, [data, np.int32([3, -1, 0])])


def test_a_wrong_input_is_named():
    with pytest.raises(TunewrightError, match=r"a: float32\[5, 9\] was given as float64"):
        ir.evaluate(row_sums(5, 9), [np.zeros((5, 9))])
