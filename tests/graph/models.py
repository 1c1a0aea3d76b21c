"""Small graphs, and ways to evaluate them that share nothing with the passes."""

import numpy as np

from tunewright.graph import GraphBuilder, extract_kernels
from tunewright.ir import evaluate
from tunewright.ops import evaluate_operator


class Model(GraphBuilder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def weight(self, *shape):
        return self.constant(self.rng.normal(0, 0.3, shape).astype(np.float32))

    def scalar(self, value):
        return self.constant(np.float32(value))

    def conv(self, x, channels, window=3, **attributes):
        weight = self.weight(channels, self.types[x].shape[1] // attributes.get("groups", 1), window, window)
        return self.apply("conv", x, weight, self.weight(channels), pads=(window // 2,) * 4, **attributes)

    def dense(self, x, width):
        return self.apply(
            "add", self.apply("matmul", x, self.weight(self.types[x].shape[-1], width)), self.weight(width)
        )

    def returning(self, *values):
        for number, value in enumerate(values):
            self.output(f"y{number}", value)
        return self.build()


def encoder_layer(model, x, mask, heads=2):
    """As exporters write it, with the norm spelled out."""
    batch, tokens, width = model.types[x].shape

    def split(order):
        by_head = model.apply("reshape", model.dense(x, width), to=(batch, tokens, heads, width // heads))
        return model.apply("transpose", by_head, perm=order)

    scores = model.apply("matmul", split((0, 2, 1, 3)), split((0, 2, 3, 1)))
    scores = model.apply("add", model.apply("multiply", scores, model.scalar(0.3)), mask)
    mixed = model.apply("matmul", model.apply("softmax", scores, axis=3), split((0, 2, 1, 3)))
    merged = model.apply("reshape", model.apply("transpose", mixed, perm=(0, 2, 1, 3)), to=(batch, tokens, width))
    return spelled_out_norm(model, model.apply("add", model.dense(merged, width), x))


def spelled_out_norm(model, x):
    last = (len(model.types[x].shape) - 1,)
    centred = model.apply("subtract", x, model.apply("reduce_mean", x, axes=last, keepdims=True))
    variance = model.apply("reduce_mean", model.apply("multiply", centred, centred), axes=last, keepdims=True)
    deviation = model.apply("sqrt", model.apply("add", variance, model.scalar(1e-5)))
    return model.apply("multiply", model.apply("divide", centred, deviation), model.weight(model.types[x].shape[-1]))


def encoder(layers=2):
    model = Model()
    x, mask = model.input("x", (2, 5, 8)), model.input("mask", (2, 1, 1, 5))
    for _ in range(layers):
        x = encoder_layer(model, x, mask)
    return model.returning(x)


def residual_network():
    model = Model()
    x = model.apply("relu", model.conv(model.input("x", (1, 3, 14, 14)), 16))
    x = model.apply("max_pool", x, window=(2, 2), strides=(2, 2))
    for _ in range(2):
        inner = model.conv(model.apply("relu", model.conv(x, 16)), 16)
        x = model.apply("relu", model.apply("add", inner, x))
    return model.returning(model.dense(model.apply("reduce_mean", x, axes=(2, 3)), 4))


def random_inputs(graph, seed=1):
    rng = np.random.default_rng(seed)
    return {port.name: rng.normal(size=graph.types[port.value].shape).astype(port.dtype) for port in graph.inputs}


def node_by_node(graph, inputs):
    values = {**graph.constants, **{port.value: inputs[port.name] for port in graph.inputs}}
    for node in graph.nodes:
        results = evaluate_operator(node.operator, [values[value] for value in node.inputs], node.attributes)
        values.update(zip(node.outputs, results, strict=True))
    return [values[port.value] for port in graph.outputs]


def kernel_by_kernel(kernels, inputs):
    graph = kernels.graph
    values = {**graph.constants, **{port.value: inputs[port.name] for port in graph.inputs}}

    def read(value):
        return values[kernels.storage(value)].reshape(graph.types[value].shape)

    for call in kernels.calls:
        values.update(zip(call.outputs, evaluate(call.workload.program, list(map(read, call.inputs))), strict=True))
    return [read(port.value) for port in graph.outputs]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        scale = max(1, np.abs(theirs.astype(np.float64)).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * scale, strict=True)


def checked_kernels(graph):
    """The graph's kernels, once they have been shown to compute what its nodes do."""
    kernels, inputs = extract_kernels(graph), random_inputs(graph)
    assert_close(kernel_by_kernel(kernels, inputs), node_by_node(graph, inputs))
    return kernels


def kernel_operators(graph):
    return ["+".join(call.operators) for call in checked_kernels(graph).calls]


def draw_graph(rng, steps):
    """A random graph over 4-dimensional values, rich in what the passes look for. `rng` is a `random.Random`."""
    model = Model()
    values = [model.input("x", (rng.choice([1, 2]), rng.choice([1, 4, 16]), rng.choice([1, 3, 6]), rng.choice([2, 4])))]
    for _ in range(steps):
        x = values[-1] if rng.random() < 0.75 else rng.choice(values)
        values.append(_draw_step(model, rng, x, values))
    return model.returning(values[-1], *rng.choices(values, k=rng.choice([0, 0, 1, 2])))


def _draw_step(model, rng, x, values):
    shape, axis = model.types[x].shape, rng.randrange(4)
    peer = rng.choice([value for value in values if model.types[value].shape == shape])
    partial = [rng.choice([1, extent]) for extent in shape][rng.randrange(5) :]

    def batch_norm():
        variance = model.constant(model.rng.uniform(0.5, 2, (shape[1], 1, 1)).astype(np.float32))
        return model.apply("batch_norm", x, *(model.weight(shape[1], 1, 1) for _ in range(3)), variance)

    def attention():
        weights = model.apply("softmax", model.apply("matmul", x, peer, transpose_b=True), axis=3)
        return model.apply("matmul", weights, x)

    steps = [
        lambda: model.apply(rng.choice(["tanh", "relu", "negative"]), x),
        lambda: model.apply(rng.choice(["add", "maximum"]), x, peer),
        lambda: model.apply("subtract", model.weight(*partial), x),
        lambda: model.apply("reshape", x, to=tuple(rng.sample(shape, 4))),
        lambda: model.apply("reshape", x, to=(1, shape[0] * shape[1], *shape[2:])),
        lambda: model.apply("transpose", x, perm=tuple(rng.sample(range(4), 4))),
        lambda: model.conv(x, 16, rng.choice([1, 3])),
        lambda: model.conv(model.conv(x, 16), 16, groups=rng.choice([1, 2, 16]), strides=(rng.choice([1, 2]), 1)),
        lambda: model.apply("average_pool", x, window=(3, 3), pads=(1, 1, 1, 1)),
        lambda: model.dense(x, rng.choice([1, 6])),
        lambda: model.apply("softmax", x, axis=axis),
        lambda: model.apply("subtract", x, model.apply("reduce_max", x, axes=(axis,), keepdims=True)),
        lambda: model.apply("concat", x, peer, axis=axis),
        lambda: model.apply("pad", x, before=tuple(int(position == axis) for position in range(4))),
        lambda: model.apply("slice", x, starts=(0,) * 4, sizes=tuple(-(-extent // 2) for extent in shape)),
        batch_norm,
        attention,
    ]
    return rng.choice(steps)()
