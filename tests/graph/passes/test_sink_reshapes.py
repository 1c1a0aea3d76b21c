from tests.graph.models import Model, kernel_operators


def reshaped_product(model):
    product = model.apply("matmul", model.input("x", (6, 4)), model.weight(4, 5))
    return model.apply("reshape", product, to=(2, 3, 5))


def test_a_bias_a_residual_and_an_activation_fuse_across_a_reshape():
    model = Model()
    x = model.apply("add", reshaped_product(model), model.weight(5))
    x = model.apply("add", model.input("skip", (2, 3, 5)), x)
    x = model.apply("multiply", x, model.apply("sigmoid", x))
    assert kernel_operators(model.returning(x)) == ["matmul+add+add+sigmoid+multiply"]


def test_an_operand_that_needs_the_new_shape_keeps_the_reshape_before_it():
    model = Model()
    assert kernel_operators(model.returning(model.apply("add", reshaped_product(model), model.weight(3, 1)))) == [
        "matmul",
        "add",
    ]
