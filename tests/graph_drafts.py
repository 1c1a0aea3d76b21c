"""An ONNX model under construction, whose every value ONNX Runtime computes as its node is added."""

import copy

import numpy as np
import onnxruntime
from onnx import helper

from tests.frontends.models import make_model

# Each rounded result is also computed with this much noise, and a node that amplifies it past the limit is left out.
NOISE, NOISE_LIMIT, TOLERANCE = 2e-6, 1e-4, 2e-4
MAX_ELEMENTS = 60_000
_EXACT = """Abs Cast Ceil Clip Concat DepthToSpace Dropout Expand Flatten Floor Gather GatherElements GatherND Identity
Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose
Trilu Unsqueeze Where"""


class UnfitError(Exception):
    """The node is invalid, or its result is too large or too sensitive to compare."""


def scale_of(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0) + 0.1


def is_close(result, expected, tolerance=TOLERANCE):
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(result, expected)
    return np.allclose(result, expected, rtol=0, atol=tolerance * scale_of(expected))


class Draft:
    """`values` holds every value's array; `fed` and `weights` name those that no node computes."""

    def __init__(self, seed, opset):
        self.numbers, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.values, self.noisy = [], {}, {}
        self.fed, self.weights, self.outputs = [], [], []

    def __getitem__(self, name):
        return self.values[name]

    def leaf(self, array, constant=True):
        name = f"v{len(self.values)}"
        self.values[name] = self.noisy[name] = np.asarray(array)
        (self.weights if constant else self.fed).append(name)
        return name

    def add(self, operator, *inputs, results=1, **attributes):
        """An input that is not a name is a constant; None leaves it out. Returns the name of the last result."""
        inputs = [entry if isinstance(entry, str) else "" if entry is None else self.leaf(entry) for entry in inputs]
        names = [f"v{len(self.values) + number}" for number in range(results)]
        attributes = {name: value for name, value in attributes.items() if value is not None and value != []}
        node = helper.make_node(operator, inputs, names, **attributes)
        for name, exact, noisy in zip(names, *self._run(node), strict=True):
            if exact.size > MAX_ELEMENTS or exact.ndim > 6 or scale_of(exact.astype(float)) > 1e4:
                raise UnfitError
            if not is_close(noisy, exact, NOISE_LIMIT):
                raise UnfitError
            if exact.dtype.kind == "f" and operator not in _EXACT.split():
                noise = self.numbers.choice([-NOISE, NOISE], exact.shape) * scale_of(exact)
                noisy = np.asarray(noisy + noise, exact.dtype)
            self.values[name], self.noisy[name] = exact, noisy
        self.nodes.append(node)
        return names[-1]

    def _run(self, node):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        read = list(filter(None, node.input))
        model = make_model([node], {name: self[name] for name in read}, outputs=node.output, opset=self.opset)
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
            return [session.run(None, {name: known[name] for name in read}) for known in (self.values, self.noisy)]
        except Exception as error:  # ONNX Runtime's errors have no common class
            raise UnfitError from error

    def only(self, nodes):
        """The draft with some of its nodes. What the others compute becomes an input, or a weight if it is a shape."""
        part, read = copy.copy(self), {name for node in nodes for name in node.input}
        part.nodes, made = nodes, [name for node in nodes for name in node.output]
        part.outputs = [name for name in made if name not in read or name in self.outputs]
        shapes = [node.output[0] for node in self.nodes if node.op_type == "Shape" and node.output[0] not in made]
        part.weights = self.weights + shapes
        return part

    def leaves(self):
        """The values that are needed and that no node computes."""
        made = {"", *(name for node in self.nodes for name in node.output)}
        needed = [*(name for node in self.nodes for name in node.input), *self.outputs]
        return [name for name in dict.fromkeys(needed) if name not in made]

    def model(self):
        """(the model, its inputs)"""
        weights = {name: self[name] for name in self.leaves() if name in self.weights}
        inputs = {name: self[name] for name in self.leaves() if name not in weights}
        return make_model(self.nodes, inputs, weights, self.outputs, self.opset), inputs
