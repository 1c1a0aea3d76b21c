"""Whole models from each importer, judged by Arm's reference model and by Vela."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import tunewright as tw
from benchmarks.arm_tools import place_with_vela, run_reference_model, validate
from tests.frontends.models import random, run_onnxruntime
from tests.frontends.onnx.test_integer_layers import conv, layer_model
from tests.frontends.tflite.files import RELU, RELU6, SAME, Model, run_litert
from tests.tosa.arm import assert_close, need, through_tosa
from tunewright.tosa import write_tosa


def classifier(dtype):
    """The operators of the MLPerf Tiny models."""
    m = Model()
    x = m.conv(m.input((1, 12, 10, 3), dtype), 8, stride=(2, 2), activation=RELU)
    y = m.conv(m.conv(x, 8, depthwise=True, activation=RELU6), 8, kernel=(1, 1))
    z = m.pool("AVERAGE_POOL_2D", m.binary("ADD", x, y, RELU), (3, 5), (3, 5))
    logits = m.dense(m.reshape(z, (1, 16)), 10)
    return m, [m.softmax(logits), logits]


def splits(dtype):
    """A negative axis, a size of -1, a single piece, an unused piece, and pieces that are outputs."""
    m = Model()
    a, b, _unused = m.split(m.conv(m.input((1, 8, 6, 4), dtype), 12), 3, axis=-1)
    top, middle, bottom = m.split(m.binary("ADD", a, b), [2, -1, 1], axis=1)
    (whole,) = m.split(middle, 1, axis=2)
    left, right = m.split(m.conv(whole, 6, activation=RELU), [-1, 2], axis=-2)
    pooled = m.pool("MAX_POOL_2D", left, padding=SAME)
    tiled = m.add("TILE", [bottom, m.constant([1, 2, 1, 2])], m.like(bottom, (1, 2, 6, 8)))
    return m, [top, pooled, right, tiled, a]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("build", [classifier, splits])
def test_tflite_models_agree_with_litert_and_with_our_code(build, dtype, tmp_path):
    m, outputs = build(dtype)
    path, inputs = m.save(tmp_path / "model.tflite", *outputs), m.sample_inputs()
    found, export = through_tosa(tw.load(path), inputs, tmp_path)
    assert_close(found, run_litert(path.read_bytes(), inputs), units=1)
    assert_close(found, tw.compile(path, threads=1).run(inputs))
    assert export.floating_point == (dtype == "float32")
    assert all(len(np.unique(array)) > 4 for array in found)


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("build", [classifier, splits])
def test_vela_places_every_operator_on_the_npu(build, accelerator, tmp_path):
    need("vela")
    m, outputs = build("int8")
    write_tosa(tw.load(m.save(tmp_path / "model.tflite", *outputs)), tmp_path / "model.tosa")
    on_cpu, on_npu = place_with_vela(tmp_path / "model.tosa", accelerator)
    assert on_cpu == 0
    assert on_npu >= 4


def test_the_judges_can_refuse(tmp_path):
    need("vela", "tosa-opt")
    write_tosa(tw.load("exp:shape=4"), tmp_path / "real.tosa")
    with pytest.raises(RuntimeError, match="pro_fp"):
        validate(tmp_path / "real.tosa", "pro_int")
    with pytest.raises(RuntimeError, match="vela failed"):
        place_with_vela(tmp_path / "real.tosa", "ethos-u85-256")


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def test_a_channels_first_network_is_transposed_only_at_its_input(tmp_path):
    model = parse(
        """net (float[1,3,9,9] x) => (float[1,5] y) {
            a = Conv<pads=[1,1,1,1]>(x, w)
            b = BatchNormalization(a, scale, scale, scale, variance)
            c = Relu(b)
            d = Conv<group=4, pads=[1,1,1,1]>(c, depthwise)
            e = Add(c, d)
            f = Concat<axis=1>(e, c)
            g = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f)
            h = GlobalAveragePool(g)
            i = Flatten(h)
            y = Gemm<transB=1>(i, head)
        }""",
        w=random(4, 3, 3, 3),
        scale=random(4),
        variance=abs(random(4, seed=1)),
        depthwise=random(4, 1, 3, 3),
        head=random(5, 8),
    )
    inputs = {"x": random(1, 3, 9, 9)}
    found, export = through_tosa(tw.load(model), inputs, tmp_path)
    assert_close(found, run_onnxruntime(model, inputs))
    assert export.operators["TRANSPOSE"] == 1


def test_a_quantised_onnx_layer_stays_in_integers(tmp_path):
    need("vela")
    model, inputs = layer_model([conv(pads=[1, 0, 2, 1])], (1, 4, 7, 7), (6, 4, 3, 3), dtype="uint8", axis=0)
    found, export = through_tosa(tw.load(model), inputs, tmp_path)
    assert_close(found, run_onnxruntime(model, inputs), units=1)
    assert not export.floating_point
    assert place_with_vela(tmp_path / "model.tosa", "ethos-u55-128")[0] == 0


def test_outputs_that_are_inputs_constants_or_repeated(tmp_path):
    model = parse(
        """net (float[2,7] x, float[3] unread)
            => (float[2,7] x, float[2] c, float[2,3] a, float[2,3] same, float[2,1] z) {
            c = Neg(w)
            a, unused, z = Split<axis=-1, num_outputs=3>(x)
            same = Identity(a)
        }""",
        w=random(2),
    )
    inputs = {"x": random(2, 7), "unread": random(3)}
    found, export = through_tosa(tw.load(model), inputs, tmp_path)
    assert_close(found, run_onnxruntime(model, inputs))
    assert [port.name for port in export.inputs + export.outputs] == ["x", "unread", "x_2", "c", "a", "same", "z"]


def test_tile_converts_types_that_tosa_holds_without_loss(tmp_path):
    model = parse(
        """net (uint8[2,3] u, float16[2,3] h, float[2,3] x) => (uint8[4,3] a, float16[4,3] b, int64[4,1] c) {
            repeats = Add(first, second)
            a = Tile(u, repeats)
            b = Tile(h, repeats)
            best = ArgMax<axis=1>(x)
            c = Tile(best, repeats)
        }""",
        first=np.int64([1, 1]),
        second=np.int64([1, 0]),
    )
    inputs = {"u": np.uint8([[0, 127, 128], [200, 255, 1]]), "h": random(2, 3).astype("float16"), "x": random(2, 3)}
    found, export = through_tosa(tw.load(model), inputs, tmp_path)
    assert_close(found, run_onnxruntime(model, inputs))
    assert export.operators["TILE"] == 3
    assert [port.dtype for port in export.outputs] == ["int8", "float16", "int32"]


def test_a_spec_takes_its_weights_as_inputs(tmp_path):
    need("tosa_reference_model")
    spec = "conv2d:in_channels=2,out_channels=3,height=6,width=5,stride=2"
    export = write_tosa(tw.load(spec), tmp_path / "model.tosa")
    inputs = {port.name: random(*port.shape) for port in export.inputs}
    assert list(inputs) == ["x", "weight", "bias"]
    found = run_reference_model(tmp_path / "model.tosa", export, inputs.values())
    assert_close(found, tw.compile(spec, threads=1).run(inputs))
