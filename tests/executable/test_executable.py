import os
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.graph.models import Model, assert_close, draw_graph, encoder, node_by_node, random_inputs, residual_network
from tunewright.errors import IndexOutOfRangeError, TunewrightError
from tunewright.executable import compile_graph
from tunewright.target import Target

TARGET = Target.host(2)


def assert_runs_right(graph):
    inputs = random_inputs(graph)
    assert_close(compile_graph(graph, TARGET).run(inputs), node_by_node(graph, inputs))


@pytest.fixture(scope="module")
def network():
    model = Model()
    hidden = model.apply("softmax", model.dense(model.input("x", (96, 128)), 128), axis=1)
    graph = model.returning(model.apply("add", model.dense(hidden, 64), model.input("shift", (64,))))
    return graph, compile_graph(graph, TARGET)


@pytest.mark.parametrize("graph", [encoder, residual_network])
def test_whole_models(graph):
    assert_runs_right(graph())


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(seed):
    assert_runs_right(draw_graph(random.Random(seed), steps=5))


def test_outputs_that_no_kernel_writes_are_arrays_of_their_own():
    model = Model()
    x, weight = model.input("x", (2, 3)), model.weight(2)
    result = model.apply("relu", x)
    flat = [model.apply("reshape", value, to=(6,)) for value in (x, result)]
    graph = model.returning(x, weight, result, result, *flat, model.apply("exp", flat[1]))
    executable, inputs = compile_graph(graph, TARGET), random_inputs(graph)
    for _ in range(2):
        outputs = executable.run(inputs)
        assert_close(outputs, node_by_node(graph, random_inputs(graph)))
        for number, output in enumerate(outputs):
            assert not any(np.shares_memory(output, other) for other in [inputs["x"], *outputs[:number]])
            output.fill(np.nan)


@pytest.mark.parametrize("shape", [(), (0,), (1, 0, 2)])
def test_scalars_and_empty_tensors(shape):
    model = Model()
    x = model.input("x", shape)
    assert_runs_right(model.returning(model.apply("exp", x), model.apply("reduce_sum", x)))


def test_a_model_without_inputs():
    model = Model()
    assert compile_graph(model.returning(model.apply("full", value=1.0)), TARGET).run({}) == [1]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_types_are_converted_at_the_border(half):
    pytest.importorskip("ml_dtypes")
    model = Model()
    model.output("y", model.apply("negative", model.input("x", (2,), given_as=half)), returned_as=half)
    executable = compile_graph(model.build(), TARGET)
    (result,) = executable.run({"x": np.array([1.5, -2], half)})
    assert (result.dtype.name, result.tolist()) == (half, [-1.5, 2])
    with pytest.raises(TunewrightError, match=f"must have the type {half}, not float32"):
        executable.run({"x": np.float32([1, 2])})


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        memoryview,
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
        lambda array: array.astype(array.dtype.newbyteorder()),
    ],
)
def test_any_array_of_the_right_shape_and_type_will_do(network, disguise):
    graph, executable = network
    inputs = random_inputs(graph)
    (result,) = executable.run({name: disguise(array) for name, array in inputs.items()})
    np.testing.assert_array_equal(result, executable.run(inputs)[0])


def test_a_fit_input_is_not_copied():
    model = Model()
    executable = compile_graph(model.returning(model.apply("reduce_max", model.input("x", (1 << 20,)))), TARGET)
    x = np.ones(1 << 20, np.float32)
    x.flags.writeable = False
    tracemalloc.start()
    try:
        assert executable.run({"x": x}) == [1]
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {"x": given["x"]}, "'shift' is missing. The inputs are: 'x', 'shift'"),
        (
            lambda given: {"x": given["x"], "shfit": given["shift"]},
            "'shift' is missing. The model has no input 'shfit'",
        ),
        (lambda given: given | {"extra": 1}, "no input 'extra'"),
        (lambda given: given | {"x": given["x"].T}, r"'x' must have the shape \[96, 128\], not \[128, 96\]"),
        (lambda given: given | {"x": given["x"].astype(float)}, "'x' must have the type float32, not float64"),
        (lambda given: given | {"x": None}, "'x' must have the type float32, not NoneType"),
        (lambda given: given | {"x": [[1], [2, 3]]}, "'x' is not an array"),
        (lambda given: list(given.values()), "a dict of arrays by name, not list"),
    ],
)
def test_a_bad_input_is_named(network, change, message):
    graph, executable = network
    with pytest.raises(TunewrightError, match=message):
        executable.run(change(random_inputs(graph)))


def test_an_index_out_of_range_names_its_layer_and_does_no_harm():
    model = Model()
    table, ids = model.weight(5, 4), model.input("ids", (3,), "int64")
    first = model.apply("exp", model.input("x", ()), name="innocent")
    executable = compile_graph(model.returning(first, model.apply("gather", table, ids, name="embedding")), TARGET)
    for bad in (5, -6, 1 << 60):
        with pytest.raises(IndexOutOfRangeError, match="kernel of 'embedding'"):
            executable.run({"x": np.float32(0), "ids": np.int64([0, bad, 1])})
    outputs = executable.run({"x": np.float32(0), "ids": np.int64([4, -1, 0])})
    np.testing.assert_array_equal(outputs[1], model.constants[table][[4, -1, 0]])


def test_eight_threads_at_once(network):
    graph, executable = network

    def check(seed):
        inputs = random_inputs(graph, seed)
        expected = node_by_node(graph, inputs)
        for outputs in [executable.run(inputs) for _ in range(25)]:
            assert_close(outputs, expected)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(check, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork(network):
    graph, executable = network
    inputs = random_inputs(graph)
    (expected,) = executable.run(inputs)
    child = os.fork()
    if not child:
        try:
            os._exit(0 if np.array_equal(executable.run(inputs)[0], expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork_in_the_middle_of_other_threads_calls(network):
    graph, executable = network
    inputs, over = random_inputs(graph), threading.Event()
    (expected,) = executable.run(inputs)

    def is_right(*_):
        return np.array_equal(executable.run(inputs)[0], expected)

    def keep_calling():
        while not over.is_set():
            assert is_right()

    def status_of_a_child():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        try:
            with ThreadPoolExecutor(4) as callers:
                os._exit(0 if all(callers.map(is_right, range(8))) else 1)
        finally:
            os._exit(2)

    with ThreadPoolExecutor(3) as pool:
        busy = [pool.submit(keep_calling) for _ in range(3)]
        try:
            assert [status_of_a_child() for _ in range(4)] == [0] * 4
        finally:
            over.set()
    assert [each.exception() for each in busy] == [None] * 3


def test_the_profile_has_a_time_for_each_kernel(network):
    graph, executable = network
    times = executable.profile(random_inputs(graph))
    assert len(times) == len(executable.kernels) == 3
    assert min(times) > 0
