import numpy as np
import pytest

from tests.frontends.models import evaluate_graph
from tests.frontends.tflite.checks import assert_agrees
from tests.frontends.tflite.files import Model
from tests.graph.models import kernel_operators

pytestmark = pytest.mark.parametrize("dtype", ["float32", "int8"])


@pytest.mark.parametrize(
    ("pieces", "axis", "kept"),
    [
        (3, 1, [0, 1, 2]),
        (2, -1, [1, 0]),
        (1, 0, [0]),
        (4, -1, [2]),
        ([1, -1, 2], -3, [0, 1, 2]),
        ([-1], 2, [0]),
        ([3, 0, 5], 3, [0, 1, 2]),
        ([5, 2, -1], -1, [2, 0]),
    ],
)
def test_the_pieces_of_a_split_may_be_outputs_or_unused(dtype, pieces, axis, kept, tmp_path):
    model = Model()
    parts = model.split(model.input((2, 6, 3, 8), dtype), pieces, axis)
    graph = assert_agrees(model, [parts[number] for number in kept], tmp_path, compiled=True)
    assert {node.operator for node in graph.nodes} <= {"slice"}
    assert len(kernel_operators(graph)) <= len(kept)


def test_a_slice_fuses_into_each_of_its_readers(dtype, tmp_path):
    model = Model()
    a, b, c, d, e = model.split(model.input((1, 4, 4, 21), dtype), [4, 4, -1, 4, 3], -1)
    outputs = [
        model.binary("ADD", model.conv(a, 4), b),
        model.dense(a, 5),
        model.pool("MAX_POOL_2D", c),
        model.concat([d, b], 1),
        model.softmax(e),
    ]
    kernels = kernel_operators(assert_agrees(model, outputs, tmp_path, units=1, compiled=True))
    assert len(kernels) == len(outputs) and "slice" not in kernels


def strided_slice(model, x, begin, end, strides, shape, **masks):
    operands = [x, *map(model.constant, (begin, end, strides))]
    return model.add("STRIDED_SLICE", operands, model.like(x, shape), "StridedSlice", **masks)


@pytest.mark.parametrize(("begin", "masks"), [(4, {}), (-1, {}), (0, {"beginMask": 1})])
def test_a_stride_of_minus_one_with_an_end_mask_reverses_all(dtype, begin, masks, tmp_path):
    model = Model()
    result = strided_slice(model, model.input((5,), dtype, name="x"), [begin], [0], [-1], (5,), endMask=1, **masks)
    inputs = {"x": np.arange(5, dtype=dtype)}
    graph = assert_agrees(model, result, tmp_path, compiled=True, inputs=inputs)
    assert evaluate_graph(graph, inputs)[0].tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("entries", "masks", "same"),
    [
        (([1, -5, 0], [3, 99, -1], [1, 2, 3]), {}, np.s_[1:3, -5:99:2, 0:-1:3]),
        (([3, 9, 2], [0, -99, 5], [-1, -2, 1]), {"beginMask": 4}, np.s_[3:0:-1, 9:-99:-2, :5]),
        (([-1, 2, 0], [0, 3, 4], [1, 1, 1]), {"shrinkAxisMask": 3}, np.s_[-1, 2, 0:4]),
        (([0, 1], [0, 5], [1, 2]), {"ellipsisMask": 1}, np.s_[..., 1:5:2]),
        (([1, 0, 2], [3, 0, 4], [1, 1, 1]), {"newAxisMask": 2}, np.s_[1:3, None, 2:4]),
        (([1, 2, 3], [2, 3, 2], [1, 1, 1]), {"offset": True}, np.s_[1:3, 2:5, 3:5]),
        (([1], [3], [1]), {}, np.s_[1:3]),
    ],
)
def test_strided_slices(dtype, entries, masks, same, tmp_path):
    model = Model()
    result = strided_slice(model, model.input((4, 6, 7), dtype), *entries, np.zeros((4, 6, 7))[same].shape, **masks)
    assert_agrees(model, result, tmp_path)


@pytest.mark.parametrize(
    ("operator", "constants", "shape", "options"),
    [
        ("RESHAPE", [[6, -1]], (6, 4), {}),
        ("RESHAPE", [], (6, 4), {"table": "Reshape", "newShape": [6, 4]}),
        ("SQUEEZE", [], (2, 3, 4), {"table": "Squeeze", "squeezeDims": [-3]}),
        ("SQUEEZE", [], (2, 3, 4), {"table": "Squeeze"}),
        ("EXPAND_DIMS", [-1], (2, 1, 3, 4, 1), {}),
        ("TRANSPOSE", [[3, 0, -2, 1]], (4, 2, 3, 1), {}),
        ("TILE", [[2, 3, 1, 2]], (4, 3, 3, 8), {}),
        ("PAD", [[[0, 0], [1, 2], [0, 1], [3, 0]]], (2, 4, 4, 7), {}),
        ("MIRROR_PAD", [[[0, 0], [0, 0], [2, 1], [1, 3]]], (2, 1, 6, 8), {"table": "MirrorPad"}),
        ("SLICE", [[1, 0, 1, 1], [1, -1, -1, 2]], (1, 1, 2, 2), {}),
        ("REVERSE_V2", [[2]], (2, 1, 3, 4), {}),
        ("GATHER", [[2, 0]], (2, 1, 2, 4), {"table": "Gather", "axis": -2}),
    ],
)
def test_moving_one_tensor(dtype, operator, constants, shape, options, tmp_path):
    model = Model()
    x = model.input((2, 1, 3, 4), dtype)
    result = model.add(operator, [x, *map(model.constant, constants)], model.like(x, shape), **options)
    assert_agrees(model, result, tmp_path)


def test_padding_with_a_value_fuses_into_a_convolution(dtype, tmp_path):
    model = Model()
    x, fill = model.input((1, 3, 4, 2), dtype), model.constant(np.array([7], dtype), 0.05, -3)
    widths = model.constant([[0, 0], [0, 1], [2, 1], [0, 0]])
    padded = model.add("PADV2", [x, widths, fill], model.like(x, (1, 4, 7, 2)))
    assert len(kernel_operators(assert_agrees(model, model.conv(padded, 4), tmp_path, compiled=True))) == 1


def test_joining_and_unpacking(dtype, tmp_path):
    model = Model()
    x = model.input((2, 3, 4), dtype)
    rows = model.add("UNPACK", [x], [model.like(x, (2, 4)) for _ in range(3)], "Unpack", num=3, axis=-2)
    packed = model.add("PACK", rows[::-1], model.like(x, (2, 4, 3)), "Pack", valuesCount=3, axis=-1)
    assert_agrees(model, [packed, model.concat(rows * 12, -1)], tmp_path)


def test_a_shape_that_is_computed_from_another(dtype, tmp_path):
    model = Model()
    x = model.input((2, 3, 4), dtype)
    shape = model.add("SHAPE", [x], model.tensor((3,), "int32"), "Shape", outType=2)
    batch = strided_slice(model, shape, [0], [1], [1], (), shrinkAxisMask=1)
    flat = model.add("PACK", [batch, model.constant(-1)], model.tensor((2,), "int32"), "Pack", valuesCount=2)
    assert_agrees(model, model.add("RESHAPE", [x, flat], model.like(x, (2, 12))), tmp_path)


@pytest.mark.parametrize("operator", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
@pytest.mark.parametrize("size", [(10, 18), (7, 4), (1, 13)])
def test_resizing(dtype, operator, options, size, tmp_path):
    model = Model()
    x, table = model.input((2, 5, 6, 3), dtype), operator.title().replace("_", "")
    result = model.add(operator, [x, model.constant(size)], model.like(x, (2, *size, 3)), table, **options)
    assert_agrees(model, result, tmp_path)
