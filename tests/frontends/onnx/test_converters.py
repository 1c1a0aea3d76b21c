"""Nodes against ONNX Runtime, favouring the older opsets and the attributes that ONNX's own tests leave out."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.defs import get_schema

from tests.frontends.models import assert_same, evaluate_graph, make_model, random, run_onnxruntime
from tunewright.frontends import load
from tunewright.frontends.onnx import CONVERTERS

HUGE = 2**63 - 1
IMAGE = random(2, 4, 7, 6)


def ints(*values):
    return np.array(values, "int64")


def floats(*values):
    return np.array(values, "float32")


def case(operator, *inputs, opset=21, outputs=1, **attributes):
    """An input that is None is left out."""
    names = ["" if array is None else f"x{number}" for number, array in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"y{number}" for number in range(outputs)], **attributes)
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    return pytest.param(node, arrays, opset, id=f"{operator}-{opset}")


def windows():
    for rule in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("Conv", IMAGE, random(6, 2, 2, 3), random(6), group=2, strides=[2, 1], auto_pad=rule, opset=9)
        yield case("ConvTranspose", IMAGE, random(4, 3, 3, 4), strides=[2, 3], auto_pad=rule, opset=11)
        yield case("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad=rule, opset=9)
        yield case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad=rule, opset=9)
    yield case("Conv", random(1, 2, 9), random(3, 2, 3), dilations=[2], pads=[0, 3])
    yield case("ConvTranspose", IMAGE, random(4, 2, 3, 3), random(4), group=2, strides=[2, 2], output_shape=[14, 12])
    yield case("ConvTranspose", IMAGE, random(4, 1, 2, 2), strides=[3, 2], dilations=[2, 2], output_padding=[1, 1])
    overhanging = {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    for flag in (0, 1):
        yield case("AveragePool", IMAGE, count_include_pad=flag, **overhanging)
        yield case("MaxPool", IMAGE, outputs=2, storage_order=flag, **overhanging)
    yield case("LpPool", IMAGE, kernel_shape=[2, 2], p=3, opset=11)
    yield case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0, opset=9)


def resizes():
    transforms = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    for mode, transform in itertools.product(("nearest", "linear", "cubic"), transforms):
        yield case("Resize", IMAGE, None, None, ints(2, 4, 5, 13), mode=mode, coordinate_transformation_mode=transform)
    for mode, scales in itertools.product(("nearest", "linear"), (floats(1, 1, 2, 3), floats(1, 1, 0.6, 1.7))):
        yield case("Resize", IMAGE, scales, mode=mode, opset=10)
    yield case("Upsample", IMAGE, floats(1, 1, 2, 1.5), mode="linear", opset=9)
    yield case("Resize", IMAGE, floats(), floats(1, 1, 2, 2), nearest_mode="floor", opset=11)
    yield case(
        "Resize", random(1, 1, 2, 200), None, None, ints(1, 1, 2, 3), mode="linear", antialias=1, exclude_outside=1
    )
    for mode, padding in itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection")):
        yield case("GridSample", IMAGE, random(2, 3, 5, 2), mode=mode, padding_mode=padding)


def recurrent():
    lengths, x = np.array([4, 2], "int32"), random(4, 2, 3)
    for operator, gates, extra in (
        ("RNN", 1, {"activations": ["LeakyRelu", "Tanh"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {"clip": 0.7}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ):
        inputs = [x, random(2, gates * 5, 3), random(2, gates * 5, 5), random(2, gates * 10), lengths, random(2, 2, 5)]
        inputs += [random(2, 2, 5, seed=1), random(2, 15)] if gates == 4 else []
        yield case(operator, *inputs, outputs=2 + (gates == 4), hidden_size=5, direction="bidirectional", **extra)


def quantized():
    x, weight = (abs(IMAGE) * 60).astype("uint8"), (abs(random(3, 4, 2, 2)) * 60).astype("uint8")
    scale, zero = np.float32(0.02), np.uint8(40)
    yield case("QuantizeLinear", IMAGE, floats(0.01, 0.1, 1, 2), np.array([-3, 0, 5, 100], "int8"), opset=13)
    yield case("DequantizeLinear", x, scale, zero, opset=10)
    yield case("ConvInteger", x, weight, zero, zero, pads=[1, 1, 1, 1], opset=10)
    bias = np.array([100, -2000, 7], "int32")
    yield case("QLinearConv", x, scale, zero, weight, floats(0.01, 0.02, 0.03), zero, np.float32(0.07), zero, bias)
    yield case("DynamicQuantizeLinear", IMAGE, outputs=3, opset=11)


CASES = [
    *windows(),
    *resizes(),
    *recurrent(),
    *quantized(),
    *(case(name, IMAGE, axis=1, opset=opset) for name in ("Softmax", "LogSoftmax", "Hardmax") for opset in (11, 13)),
    *(case(f"Reduce{kind}", abs(IMAGE), axes=[1, -1], opset=11) for kind in ("Sum", "Mean", "L1", "L2", "LogSumExp")),
    case("ReduceMean", np.array([[-7, 2], [3, 4]], "int32"), ints(1), keepdims=0),
    case("ReduceSum", IMAGE, noop_with_empty_axes=1),
    case("Slice", IMAGE, starts=[1, -3], ends=[1000, -1], axes=[1, 3], opset=9),
    case("Slice", IMAGE, ints(-1, 100), ints(-HUGE, 0), ints(2, -1), ints(-1, -2), opset=10),
    case("Slice", IMAGE, ints(-100, 3), ints(-HUGE, 1), ints(0, 1), ints(-1, 1)),
    case("Slice", IMAGE, ints(0), ints(HUGE), ints(1), ints(1000)),
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, -2, 1], value=1.5, opset=10),
    case("Pad", IMAGE, ints(2, 1), np.float32(3), ints(-1)),
    case("Split", IMAGE, outputs=2, split=[1, 5], axis=-1, opset=11),
    case("Split", IMAGE, outputs=2, axis=1, opset=13),
    case("Unsqueeze", IMAGE, axes=[-1, 0], opset=11),
    case("Squeeze", random(1, 3, 1)),
    case("Reshape", IMAGE, ints(0, -1, 3), opset=9),
    case("Flatten", IMAGE, axis=4, opset=9),
    case("Expand", random(3, 1), ints(2, 1, 4), opset=9),
    case("DepthToSpace", IMAGE, blocksize=2, opset=9),
    case("Gather", IMAGE, np.int64(-1), axis=2, opset=11),
    case("GatherND", IMAGE, ints([1, -1], [0, 2]), opset=11),
    case("ScatterND", IMAGE, ints([1, -1], [0, 2]), random(2, 7, 6), opset=11),
    case("Scatter", random(3, 4), ints([2, 0], [1, 2]), random(2, 2), opset=9),
    case("OneHot", ints(0, 2, -1, 7), np.int64(3), floats(-1, 5), axis=0, opset=11),
    case("TopK", IMAGE, outputs=2, k=2, axis=1, opset=9),
    case("Trilu", IMAGE, np.int64(-2), upper=0),
    case("CumSum", IMAGE, np.int64(-2), exclusive=1, reverse=1, opset=11),
    case("Range", np.float32(1), np.float32(-2), np.float32(-0.3), opset=11),
    case("Gemm", random(3, 2), random(4, 3), random(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0, opset=9),
    case("BatchNormalization", random(3, 4), random(4), random(4, seed=1), random(4, seed=2), abs(random(4)), opset=9),
    case("InstanceNormalization", IMAGE, random(4), random(4, seed=1), epsilon=0.1, opset=9),
    case("GroupNormalization", IMAGE, random(4), random(4, seed=1), num_groups=2),
    case("LayerNormalization", IMAGE, random(7, 6), axis=2, outputs=3, opset=17),
    case("MeanVarianceNormalization", IMAGE, opset=13),
    case("PRelu", IMAGE, random(4, 1, 1), opset=9),
    case("Pow", abs(IMAGE), floats(1.5)),
    case("Div", ints(-7, 7), ints(2, -2)),
    case("Clip", IMAGE, min=-0.5, opset=9),
    case("Clip", IMAGE, None, np.float32(0.5), opset=11),
    case("Cast", floats(-1.7, 0, 2.9), to=TensorProto.INT32, opset=9),
    case("Cast", floats(-1.7, 0, 1e-3), to=TensorProto.FLOAT16, opset=9),
    case("Cast", floats(-1.7, 0, np.nan), to=TensorProto.BOOL, opset=9),
    case("Dropout", IMAGE, ratio=0.3, opset=10),
]


@pytest.mark.parametrize(("node", "arrays", "opset"), CASES)
def test_constant_and_run_time_inputs_both_agree_with_onnxruntime(node, arrays, opset):
    converter, formal = CONVERTERS.get(node.op_type), get_schema(node.op_type, opset).inputs
    giving_shapes = {
        f"x{number}" for number, entry in enumerate(formal) if converter and entry.name in converter.constants
    }
    fed = {name: array for name, array in arrays.items() if name not in giving_shapes}
    model = make_model([node], fed, {name: arrays[name] for name in arrays.keys() - fed}, node.output, opset)
    expected = run_onnxruntime(model, fed)
    if expected[0].dtype == "float16":
        model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    assert_same(evaluate_graph(load(model), fed), expected)
    del model.graph.input[:]
    model.graph.initializer.extend(make_model([], {}, fed).graph.initializer)
    assert_same(evaluate_graph(load(model), {}), expected)
