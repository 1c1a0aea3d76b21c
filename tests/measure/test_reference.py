import numpy as np
import pytest

from tests.measure.programs import elementwise, matmul
from tunewright import ir
from tunewright.errors import TunewrightError
from tunewright.measure import check_memory
from tunewright.measure.reference import Reference


def reduction(reducer, rows, length, function=lambda value: value):
    x, k = ir.placeholder((rows, length), name="x"), ir.reduce_axis(length)
    return ir.build_program([x], [ir.compute((rows,), lambda i: ir.reduce_over(reducer, function(x[i, k]), k), "y")])


@pytest.mark.parametrize("length", [3, 1000, 200_000])
def test_a_sum_may_be_reordered_but_not_miss_a_term(length):
    reference = Reference(reduction("sum", 1, length, lambda value: value * 1.2345))
    terms = reference.inputs[0] * np.float32(1.2345)
    one_by_one = np.cumsum(terms[:, ::-1], axis=1, dtype=np.float32)
    assert reference.mismatch([one_by_one[:, -1]]) is None
    assert "1 of 1 elements" in reference.mismatch([one_by_one[:, -2]])


def test_one_product_missing_from_one_element_of_a_matmul_is_found():
    reference = Reference(matmul(16, 16, 4096, constant=True))
    a, b = reference.inputs
    result = a @ b
    assert reference.mismatch([result]) is None
    result[3, 5] -= a[3, 77] * b[77, 5]
    assert "at [3, 5]" in reference.mismatch([result])


def test_a_maximum_that_skips_the_end_of_its_rows_is_found():
    reference = Reference(reduction("max", 64, 100))
    assert reference.mismatch([reference.inputs[0][:, :96].max(axis=1)])


def test_huge_values_elsewhere_do_not_hide_an_error():
    reference = Reference(elementwise(lambda x: ir.select(x > 0.9, -3e38, x)))
    result = reference.expected[0].copy()
    result[np.argmax(result)] += 0.01
    assert reference.mismatch([result])


def test_a_result_that_rounding_can_flip_may_flip():
    reference = Reference(elementwise(lambda x: ir.call("floor", x * 8.0).astype("int32")))
    (x,), (expected,) = reference.inputs, reference.expected
    on_the_edge = x * 8 == np.floor(x * 8)
    assert on_the_edge.any()
    assert reference.mismatch([expected - on_the_edge]) is None
    assert reference.mismatch([expected - ~on_the_edge])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
@pytest.mark.parametrize("shape", [(), (5,)])
def test_poison_is_wrong_in_every_element(dtype, shape):
    x = ir.placeholder(shape, dtype)
    reference = Reference(ir.build_program([x], [ir.compute(shape, lambda *i: x[i])]))
    output = reference.expected[0].copy()
    assert reference.mismatch([output]) is None
    reference.poison([output])
    assert reference.mismatch([output]).startswith(f"{output.size} of {output.size}")


def test_an_expected_nan_or_infinity_must_be_written():
    reference = Reference(elementwise(lambda x: ir.select(x > 0.0, ir.const(np.nan), np.nan) + np.inf))
    output = np.full(64, np.nan, np.float32)
    assert reference.mismatch([output]) is None
    reference.poison([output])
    assert reference.mismatch([output]).startswith("64 of 64")
    assert Reference(elementwise(lambda x: abs(x) + np.inf)).mismatch([np.full(64, 3e38, np.float32)])


@pytest.mark.parametrize(
    "program",
    [
        elementwise(lambda x: ir.call("log", x)),
        elementwise(lambda x: ir.call("exp", x * 200.0)),
        elementwise(lambda x: ir.call("sqrt", x - 1.0)),
        elementwise(lambda x: ir.call("exp", x.astype("float32")), dtype="int32"),
    ],
)
def test_inputs_keep_results_finite(program):
    assert np.isfinite(ir.evaluate(program, Reference(program).inputs)[0]).all()


def gather(index_of, dtype="int64", rows=1000):
    table, ids = ir.placeholder((rows,), name="table"), ir.placeholder((500,), dtype, "ids")
    shifted = ir.compute((500,), lambda i: index_of(ids[i]), "shifted")
    return ir.build_program([table, ids], [ir.compute((500,), lambda i: table[ir.lookup(shifted[i], rows)])])


def test_indices_cover_their_range():
    ids = Reference(gather(lambda value: value)).inputs[1]
    assert 0 <= ids.min() < 100
    assert 900 < ids.max() < 1000


@pytest.mark.parametrize(
    "program",
    [
        gather(lambda value: value, "int8"),
        gather(lambda value: value * 2),
        gather(lambda value: value - 1),
        gather(lambda value: value + 999),
        gather(lambda value: value.astype("int32"), "float32"),
    ],
)
def test_computed_indices_stay_in_range(program):
    assert ir.evaluate(program, Reference(program).inputs)[0].shape == (500,)


def test_indices_that_are_never_valid_are_named_as_the_cause():
    with pytest.raises(TunewrightError, match="indices in range"):
        Reference(gather(lambda value: value * 0 - 5))


def test_a_workload_larger_than_memory_is_refused_before_anything_is_allocated():
    with pytest.raises(TunewrightError, match=r"Measuring huge takes about [\d,]+ GB"):
        check_memory(matmul(10**7, 10**7, 1), "huge")
