import numpy as np
import pytest

from tests.random_graphs import check, random_graph, shrink


@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    """Odd seeds sample their schedules too."""
    check(random_graph(seed), seed if seed % 2 else None)


def test_a_wrong_answer_is_noticed_and_shrunk_to_its_node():
    draft = random_graph(0)
    draft.nodes.clear()
    x = draft.leaf(np.float32([1, 2, 3]), constant=False)
    draft.outputs = [draft.add("Relu", draft.add("Neg", draft.add("Abs", x))), draft.add("Sqrt", x)]
    draft.nodes[-1].op_type = "Exp"
    model, error = shrink(draft, None)
    assert [node.op_type for node in model.graph.node] == ["Exp"]
    assert isinstance(error, AssertionError)
