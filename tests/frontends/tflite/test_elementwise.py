import numpy as np
import pytest

from tests.frontends.tflite.checks import assert_agrees
from tests.frontends.tflite.files import NONE, RELU, RELU6, Model

both_types = pytest.mark.parametrize("dtype", ["float32", "int8"])
BYTES = np.arange(-128, 128, dtype=np.int8)


@pytest.mark.parametrize("operator", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize(("scale", "activation"), [(0.05, NONE), (0.013, NONE), (0.11, RELU), (0.025, RELU6)])
def test_arithmetic_on_every_pair_of_bytes(operator, scale, activation, tmp_path):
    model = Model()
    x, y = model.input((256, 1), "int8", name="x"), model.input((256,), "int8", scale, 17, name="y")
    assert_agrees(model, model.binary(operator, x, y, activation), tmp_path, inputs={"x": BYTES[:, None], "y": BYTES})


@pytest.mark.parametrize("operator", ["ADD", "SUB", "MUL", "DIV"])
def test_arithmetic_on_floats(operator, tmp_path):
    model = Model()
    weight = model.constant(np.float32([1.5, -2, 0.25]))
    assert_agrees(model, model.binary(operator, model.input((4, 5, 3)), weight, RELU6), tmp_path)


@pytest.mark.parametrize(
    ("operator", "dtype"),
    [("MAXIMUM", "int8"), *((name, "float32") for name in ("MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"))],
)
def test_other_binary_operators(operator, dtype, tmp_path):
    model = Model()
    x = model.input((4, 5, 3), dtype)
    assert_agrees(model, model.add(operator, [x, model.input((5, 1), dtype)], model.like(x)), tmp_path)


@both_types
@pytest.mark.parametrize("input_scale", [0.05, 0.007])
@pytest.mark.parametrize(
    ("operator", "scale", "zero", "options", "units"),
    [
        *((name, 0.03, -20, {}, 0) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "ABS")),
        ("RELU", None, None, {}, 0),
        ("LEAKY_RELU", 0.03, -20, {"table": "LeakyRelu", "alpha": 0.2}, 0),
        ("LOGISTIC", 1 / 256, -128, {}, 1),
        ("TANH", 1 / 128, 0, {}, 1),
        ("ELU", 0.03, -20, {}, 1),
        ("EXP", 0.03, -128, {}, 1),
        ("GELU", 0.03, -20, {"table": "Gelu", "approximate": True}, 1),
    ],
)
def test_activations(dtype, input_scale, operator, scale, zero, options, units, tmp_path):
    model = Model()
    x = model.input((256,), dtype, input_scale, name="x")
    result = model.add(operator, [x], model.like(x, None, scale, zero), **options)
    inputs = {"x": BYTES if dtype == "int8" else BYTES * np.float32(input_scale)}
    assert_agrees(model, result, tmp_path, units=units, inputs=inputs)


@pytest.mark.parametrize("operator", ["CEIL", "COS", "FLOOR", "LOG", "NEG", "ROUND", "RSQRT", "SIN", "SQRT", "SQUARE"])
def test_functions_of_floats(operator, tmp_path):
    model = Model()
    x = model.input((40,), name="x")
    inputs = {"x": np.arange(1, 41, dtype=np.float32) / 4}
    assert_agrees(model, model.add(operator, [x], model.like(x)), tmp_path, inputs=inputs)


@pytest.mark.parametrize("operator", ["ABS", "LEAKY_RELU", "MUL", "QUANTIZE"])
def test_scales_whose_ratio_is_round_in_float32_only(operator, tmp_path):
    model = Model()
    x = model.input((256,), "int8", 0.25, name="x")
    operands = [x, model.constant(np.int8([2]), 0.5)] if operator == "MUL" else [x]
    options = {"LEAKY_RELU": {"table": "LeakyRelu", "alpha": 0.4}, "MUL": {"table": "Mul"}}.get(operator, {})
    result = model.add(operator, operands, model.like(x, None, 0.2), **options)
    assert_agrees(model, result, tmp_path, inputs={"x": BYTES})


def test_float_and_unsigned_borders_in_machine_code(tmp_path):
    model = Model()
    x = model.add("QUANTIZE", [model.input((600,), name="x")], model.tensor((600,), "int8", 0.25, 3))
    gate = model.add("LEAKY_RELU", [x], model.like(x, None, 0.2, -90), "LeakyRelu", alpha=0.1)
    unsigned = model.add("QUANTIZE", [gate], model.tensor((600,), "uint8", 0.43, 30))
    signed = model.add("QUANTIZE", [unsigned], model.tensor((600,), "int8", 0.43, -98))
    real = model.add("DEQUANTIZE", [signed], model.tensor((600,)))
    halves = {"x": np.arange(-300, 300, dtype=np.float32) / 8}
    assert_agrees(model, [x, unsigned, real], tmp_path, compiled=True, inputs=halves)


@pytest.mark.parametrize(
    "stored",
    [
        (np.float16([[0.1, -2, 3], [4, 5, 6]]),),
        (np.int8([[1, -2, 3], [4, 5, -128]]), 0.3, 2),
        (np.int8([[1, -2, 3], [4, 5, -128]]), [0.3, 0.02], 0, 0),
    ],
)
def test_weights_that_are_stored_in_a_narrow_type(stored, tmp_path):
    model = Model()
    weight = model.add("DEQUANTIZE", [model.constant(*stored)], model.tensor((2, 3)))
    assert_agrees(model, model.binary("MUL", model.input((2, 3)), weight), tmp_path)


def test_cast_and_batch_matmul(tmp_path):
    model = Model()
    operands = [model.input((2, 4, 3)), model.input((5, 4))]
    product = model.add("BATCH_MATMUL", operands, model.tensor((2, 3, 5)), "BatchMatMul", adjX=True, adjY=True)
    assert_agrees(model, [product, model.add("CAST", [product], model.tensor((2, 3, 5), "int32"))], tmp_path)
