"""Compute now what does not depend on the inputs."""

from __future__ import annotations

from collections import Counter

import numpy as np

from tunewright.errors import IndexOutOfRangeError
from tunewright.graph.graph import Graph, Node
from tunewright.graph.rewriter import Rewriter
from tunewright.ir import Array
from tunewright.ops import evaluate_operator

# Results may outgrow their operands by this many elements in all. Past that, fills and broadcasts stay
# nodes, so that a small file cannot turn into gigabytes of weights.
MAX_GROWTH = 1 << 24


def fold_constants(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)
    constants = rewriter.constants
    uses = Counter(value for node in graph.nodes for value in node.inputs)
    uses.update(port.value for port in graph.outputs)
    allowance = MAX_GROWTH
    for node in graph.nodes:
        results = [graph.types[value] for value in node.outputs]
        size = sum(result.size for result in results)
        growth = max(0, size - sum(graph.types[value].size for value in node.inputs))
        if node.program:
            rewriter.keep(node)
        elif not size:
            constants.update(zip(node.outputs, (np.empty(*result) for result in results), strict=True))
        elif growth <= allowance and all(value in constants for value in node.inputs):
            allowance -= growth
            arrays = _evaluate(node, [constants[value] for value in node.inputs])
            constants.update(zip(node.outputs, arrays, strict=True))
            for value in node.inputs:
                uses[value] -= 1
                if not uses[value]:
                    del constants[value]
        else:
            rewriter.keep(node)
    return rewriter.build()


def _evaluate(node: Node, operands: list[Array]) -> list[Array]:
    try:
        return evaluate_operator(node.operator, operands, node.attributes)
    except IndexOutOfRangeError as error:
        raise IndexOutOfRangeError(f"The layer {node.name!r} has constant indices that do not fit. {error}") from None
