import numpy as np
import pytest

from tests.graph.models import Model, checked_kernels, kernel_operators
from tunewright.errors import IndexOutOfRangeError
from tunewright.graph.passes import simplify


def test_work_on_constants_is_done_once_and_its_operands_are_dropped():
    model = Model()
    weight = model.apply("transpose", model.apply("exp", model.weight(3, 4)))
    kernels = checked_kernels(model.returning(model.apply("add", model.input("x", (4, 3)), weight)))
    assert [call.operators for call in kernels.calls] == [("add",)]
    assert [array.shape for array in kernels.graph.constants.values()] == [(4, 3)]


def test_a_constant_that_is_folded_away_in_one_place_survives_for_another():
    model = Model()
    weight = model.weight(4)
    folded = model.apply("exp", weight)
    assert kernel_operators(model.returning(folded, weight, model.apply("add", model.input("x", (4,)), weight))) == [
        "add"
    ]


def test_a_huge_broadcast_stays_a_node():
    model = Model()
    graph = simplify(model.returning(model.apply("broadcast", model.weight(2), to=(1 << 32, 2))))
    assert [node.operator for node in graph.nodes] == ["broadcast"]


def test_a_huge_product_of_constants_stays_a_node():
    model = Model()
    ones = model.apply("full", shape=(2048, 2048), value=1.0)
    assert [node.operator for node in simplify(model.returning(model.apply("matmul", ones, ones))).nodes] == ["matmul"]


def test_an_empty_result_needs_no_kernel():
    model = Model()
    assert kernel_operators(model.returning(model.apply("relu", model.input("x", (3, 0))))) == []


def test_a_constant_index_out_of_range_names_its_layer():
    model = Model()
    picked = model.apply("gather", model.weight(3), model.constant(np.int64([7])), name="pick")
    with pytest.raises(IndexOutOfRangeError, match="'pick'"):
        simplify(model.returning(picked))
