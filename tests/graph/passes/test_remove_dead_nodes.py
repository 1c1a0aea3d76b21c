from tests.graph.models import Model
from tunewright.graph.passes.remove_dead_nodes import remove_dead_nodes


def test_dead_nodes_and_weights_go_and_unused_inputs_stay():
    model = Model()
    x, unused = model.input("x", (4,)), model.input("unused", (4,))
    model.apply("exp", model.apply("add", unused, model.weight(4)))
    graph = remove_dead_nodes(model.returning(model.apply("relu", x)))
    assert ([node.operator for node in graph.nodes], graph.constants) == (["relu"], {})
    assert graph.input_names == ["x", "unused"]
