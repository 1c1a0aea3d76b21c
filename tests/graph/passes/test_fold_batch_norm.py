import numpy as np
import pytest

from tests.graph.models import Model, kernel_operators


def batch_norm(model, x, axis=1):
    shape = model.types[x].shape
    per_channel = (shape[axis],) + (1,) * (len(shape) - 1 - axis)
    variance = model.constant(model.rng.uniform(0.5, 2, per_channel).astype(np.float32))
    return model.apply("batch_norm", x, *(model.weight(*per_channel) for _ in range(3)), variance, epsilon=0.1)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes"),
    [
        ("conv", [(1, 4, 5, 5), (6, 4, 3, 3)], {}),
        ("conv", [(1, 4, 5), (6, 2, 3), (6,)], {"groups": 2}),
        ("conv_transpose", [(1, 4, 3, 3), (4, 3, 2, 2), (6,)], {"groups": 2, "strides": (2, 2)}),
        ("matmul", [(3, 4), (4, 4)], {}),
        ("matmul", [(3, 4), (4, 4)], {"transpose_b": True}),
        ("dense", [(3, 4), (4, 5), (5,)], {}),
    ],
)
def test_the_scale_goes_into_the_weights(operator, shapes, attributes):
    model = Model()
    layer = model.apply(operator, model.input("x", shapes[0]), *(model.weight(*s) for s in shapes[1:]), **attributes)
    assert kernel_operators(model.returning(batch_norm(model, layer))) == [f"{operator}+add"]


def test_a_bias_in_between_is_folded_too():
    model = Model()
    assert kernel_operators(model.returning(batch_norm(model, model.dense(model.input("x", (3, 4)), 5)))) == [
        "matmul+add"
    ]


def test_a_layer_with_another_reader_keeps_its_weights():
    model = Model()
    layer = model.conv(model.input("x", (1, 2, 4, 4)), 3)
    assert kernel_operators(model.returning(batch_norm(model, layer), layer)) == ["conv", "multiply+add"]


def test_channels_that_are_not_the_products_columns_are_scaled_afterwards():
    model = Model()
    layer = model.apply("matmul", model.input("x", (2, 4, 4)), model.weight(4, 4))
    assert kernel_operators(model.returning(batch_norm(model, layer))) == ["matmul+multiply+add"]
