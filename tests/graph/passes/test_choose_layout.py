import pytest

from tests.graph.models import Model, checked_kernels, residual_network
from tunewright.graph.passes import simplify


def layouts(graph):
    return {node.attribute("channels_last") for node in graph.nodes if node.operator in ("conv", "max_pool")}


def transposes(graph):
    return sum(node.operator == "transpose" for node in graph.nodes)


def test_a_network_runs_channels_last_and_converts_only_its_input():
    graph = checked_kernels(residual_network()).graph
    assert (layouts(graph), transposes(graph)) == ({True}, 1)


@pytest.mark.parametrize(("size", "channels", "window"), [(7, 512, 3), (56, 64, 1), (112, 3, 7)])
def test_a_lone_convolution_stays_as_it_is(size, channels, window):
    model = Model()
    graph = simplify(
        model.returning(model.apply("relu", model.conv(model.input("x", (1, channels, size, size)), 64, window)))
    )
    assert (layouts(graph), transposes(graph)) == ({False}, 0)


def test_few_channels_over_wide_rows_stay_channels_first():
    model = Model()
    x = model.input("x", (1, 3, 64, 64))
    for _ in range(4):
        x = model.conv(x, 3)
    assert layouts(simplify(model.returning(x))) == {False}


def test_a_model_that_transposes_around_its_convolution_loses_the_transposes():
    model = Model()
    x = model.conv(model.apply("transpose", model.input("x", (1, 7, 7, 16)), perm=(0, 3, 1, 2)), 16)
    graph = checked_kernels(model.returning(model.apply("transpose", x, perm=(0, 2, 3, 1)))).graph
    assert (layouts(graph), transposes(graph)) == ({True}, 0)


def test_operators_with_axes_follow_the_region():
    model = Model()
    x = model.conv(model.conv(model.input("x", (1, 16, 5, 3)), 32), 32)
    gate = model.apply("sigmoid", model.conv(model.apply("reduce_mean", x, axes=(2, 3), keepdims=True), 32, 1))
    x = model.apply("concat", model.apply("multiply", x, gate), model.apply("add", x, model.weight(5, 1)), axis=1)
    x = model.apply("repeat", model.apply("pad", x, before=(0, 0, 1, 0), after=(0, 0, 0, 2)), repeats=(1, 1, 2, 1))
    x = model.conv(model.apply("slice", x, starts=(0, 8, 1, 0), sizes=(1, 32, 4, 5)), 32)
    graph = checked_kernels(model.returning(model.apply("softmax", x, axis=1))).graph
    assert (layouts(graph), transposes(graph)) == ({True}, 2)
