from tests.graph.models import Model, checked_kernels, kernel_operators


def test_equal_chains_with_equal_constants_are_computed_once():
    model = Model()
    x = model.input("x", (4,))
    twice = [model.apply("exp", model.apply("add", x, model.scalar(1))) for _ in range(2)]
    assert kernel_operators(model.returning(*twice)) == ["add+exp"]


def test_nodes_that_differ_in_an_attribute_or_in_order_stay():
    model = Model()
    a, b = model.input("a", (4, 4)), model.input("b", (4, 4))
    results = [model.apply("softmax", a, axis=axis) for axis in (0, 1)]
    results += [model.apply("subtract", a, b), model.apply("subtract", b, a)]
    assert len(checked_kernels(model.returning(*results)).calls) == 4
