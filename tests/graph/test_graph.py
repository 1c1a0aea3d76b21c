import numpy as np
import pytest

from tests.graph.models import Model, node_by_node
from tunewright.errors import TunewrightError
from tunewright.graph import graph_of_program
from tunewright.ir import build_program, compute, placeholder


def test_the_builder_infers_types_and_keeps_names_apart():
    model = Model()
    x = model.input("x", (2, 3))
    first, second = model.apply("transpose", x, name="x"), model.apply("argmax", x, name="x", axis=1)
    assert len({x, first, second}) == 3
    assert (model.types[first], model.types[second]) == (((3, 2), "float32"), ((2,), "int64"))


def test_two_inputs_of_one_name_and_a_model_without_outputs_are_refused():
    model = Model()
    model.input("x", (2,))
    with pytest.raises(TunewrightError, match="Two inputs are named 'x'"):
        model.input("x", (3,))
    with pytest.raises(TunewrightError, match="no outputs"):
        model.build()


def test_binding_takes_a_copy_and_removes_the_input():
    model = Model()
    graph = model.returning(model.apply("add", model.input("a", (2,)), model.input("b", (2,))))
    b = np.float32([1, 2])
    bound = graph.bind({"b": b})
    b[:] = 0
    assert (bound.input_names, graph.input_names) == (["a"], ["a", "b"])
    assert node_by_node(bound, {"a": np.float32([10, 20])})[0].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": np.float32([1, 2])}, "no input 'z'"),
        ({"x": np.float32([1])}, r"must be float32\[2\], not float32\[1\]"),
        ({"x": np.float64([1, 2])}, "not float64"),
        ({"x": [[1], [2, 3]]}, "'x' is not an array"),
        ([np.float32([1, 2])], "dict of arrays"),
    ],
)
def test_binding_names_what_does_not_fit(arrays, message):
    model = Model()
    with pytest.raises(TunewrightError, match=message):
        model.returning(model.input("x", (2,))).bind(arrays)


def test_a_programs_inputs_get_distinct_names():
    a, b = placeholder((2,)), placeholder((2,), constant=True)
    graph = graph_of_program(build_program([a, b], [compute((2,), lambda i: a[i] + b[i])]))
    assert len(set(graph.input_names)) == 2
    assert graph.unbound_weights == graph.input_names[1:]
