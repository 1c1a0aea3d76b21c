import numpy as np
import pytest

import tunewright as tw
from tests.frontends.models import assert_same, evaluate_graph
from tests.frontends.tflite.checks import assert_agrees
from tests.frontends.tflite.files import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Model
from tests.graph.models import kernel_operators
from tests.harness import HOST
from tunewright.frontends import load
from tunewright.graph import extract_tasks
from tunewright.rules import apply_rules

pytestmark = pytest.mark.parametrize("dtype", ["float32", "int8"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": (4, 3), "stride": (2, 3), "activation": RELU},
        {"kernel": (1, 1), "stride": (2, 2), "per_channel": False},
        {"padding": VALID, "dilation": (2, 1), "activation": RELU6},
        {"dilation": (2, 3), "activation": RELU_N1_TO_1},
        {"groups": 2},
        {"depthwise": True, "stride": (2, 1)},
        {"depthwise": True, "channels": 4, "dilation": (1, 2), "per_channel": False},
    ],
)
def test_convolutions(dtype, options, tmp_path):
    model = Model()
    assert_agrees(model, model.conv(model.input((2, 9, 10, 4), dtype), **{"channels": 8} | options), tmp_path)


@pytest.mark.parametrize("options", [{}, {"per_channel": True, "activation": RELU}, {"bias": False}, {"keep": True}])
def test_fully_connected(dtype, options, tmp_path):
    model = Model()
    assert_agrees(model, model.dense(model.input((8, 30, 21), dtype), 11, **options), tmp_path)


def test_fully_connected_flattens_its_input(dtype, tmp_path):
    model = Model()
    result = model.dense(model.input((3, 24), dtype), 5)
    model.graph.tensors[0].shape = [3, 2, 4, 3]
    assert_agrees(model, result, tmp_path)


@pytest.mark.parametrize("layer", [Model.conv, Model.dense])
@pytest.mark.parametrize("weight_scale", [2.0**-7, 2.0**-25, 2.0])
def test_exact_halves_and_extreme_scales_round_as_the_reference_does(dtype, layer, weight_scale, tmp_path):
    model = Model()
    result = layer(model, model.input((1, 30, 30, 2), dtype, scale=1 / 16), 8, per_channel=False)
    if dtype == "int8":
        weight, bias = (model.graph.tensors[number] for number in model.graph.operators[0].inputs[1:])
        weight.quantization.scale[:], bias.quantization.scale[:] = weight_scale, weight_scale / 16
        model.graph.tensors[result].quantization.scale[:] = 1 / 16
        model.model.buffers[bias.buffer].data = np.int32(np.arange(-4, 4) * 5 / weight_scale).view(np.uint8)
    assert_agrees(model, result, tmp_path)


@pytest.mark.parametrize("operator", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("options", [{}, {"kernel": (3, 4), "stride": (2, 1), "padding": SAME, "activation": RELU6}])
def test_pools(dtype, operator, options, tmp_path):
    model = Model()
    assert_agrees(model, model.pool(operator, model.input((2, 9, 10, 4), dtype), **options), tmp_path)


@pytest.mark.parametrize("operator", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize(("axes", "keep"), [([1, 2], True), ([2, 1], False), ([-1, 3], False)])
def test_reductions(dtype, operator, axes, keep, tmp_path):
    model = Model()
    x = model.input((20, 3, 5, 16), dtype)
    shape = np.zeros(model.shape(x)).sum(tuple({axis % 4 for axis in axes}), keepdims=keep).shape
    result = model.like(x, shape, *{"MEAN": (0.021, 4), "SUM": (0.3, 4)}.get(operator, ()))
    assert_agrees(model, model.add(operator, [x, model.constant(axes)], result, "Reducer", keepDims=keep), tmp_path)


@pytest.mark.parametrize("operator", ["ARG_MAX", "ARG_MIN"])
def test_positions(dtype, operator, tmp_path):
    model = Model()
    operands, table = [model.input((9, 30), dtype), model.constant([-1])], operator.title().replace("_", "")
    assert_agrees(model, model.add(operator, operands, model.tensor([9], "int32"), table, outputType=2), tmp_path)


@pytest.mark.parametrize("beta", [1.0, 0.4])
def test_softmax(dtype, beta, tmp_path):
    model = Model()
    assert_agrees(model, model.softmax(model.input((200, 10), dtype), beta), tmp_path, units=1)


def test_softmax_in_machine_code_agrees_with_numpy(dtype, tmp_path):
    model = Model()
    graph = assert_agrees(model, model.softmax(model.input((2000, 37), dtype)), tmp_path, units=1)
    inputs = model.sample_inputs()
    assert_same(tw.compile(graph, threads=1).run(inputs), evaluate_graph(graph, inputs))


def test_the_last_step_of_a_layer_shares_the_loops_of_its_sums(dtype, tmp_path):
    model = Model()
    result = model.conv(model.input((1, 16, 16, 16), dtype), 32, activation=RELU)
    (task,) = extract_tasks(load(model.save(tmp_path / "model.tflite", result)))
    last_nest = apply_rules(task.workload.program, HOST).program.body[-1]
    assert "conv" in [block.name for block in last_nest.blocks]


def test_a_whole_network_in_machine_code(dtype, tmp_path):
    model = Model()
    x = model.conv(model.input((1, 12, 11, 3), dtype), 16, activation=RELU)
    branch = model.conv(model.conv(x, 16, stride=(2, 2), depthwise=True), 24, (1, 1))
    joined = model.binary("ADD", branch, model.conv(x, 24, (1, 1), (2, 2)), RELU6)
    logits = model.dense(model.reshape(model.pool("AVERAGE_POOL_2D", joined, (3, 3), (3, 3)), [1, 96]), 10)
    graph = assert_agrees(model, [joined, logits], tmp_path, compiled=True)
    kernels = kernel_operators(graph)
    assert len(kernels) == 6
    assert dtype == "float32" or all("requantize" in kernel for kernel in kernels if "pool" not in kernel)
