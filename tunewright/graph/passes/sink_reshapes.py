"""Move a reshape behind the elementwise work that follows it, so that the work can be a contraction's epilogue.

matmul, reshape, add, relu   ->   matmul, add, relu, reshape
"""

from __future__ import annotations

from tunewright.graph.graph import Graph, Node, TensorType
from tunewright.graph.rewriter import Rewriter


def sink_reshapes(graph: Graph) -> Graph:
    rewriter, readers, private = Rewriter(graph), graph.readers(), graph.private_values()
    epilogues: set[str] = set()
    # For a value, the same elements in the shape that the contraction gave them.
    unshaped: dict[str, str] = {}
    for node in graph.nodes:
        result = node.outputs[0]
        if node.kind == "elementwise" and (moved := _moved_up(rewriter, node, unshaped)):
            rewriter.replace(result, rewriter.reshaped(moved, graph.types[result].shape, node.name))
        else:
            rewriter.keep(node)
            follows = any(value in epilogues for value in node.inputs)
            if node.kind == "contraction" or (node.kind == "elementwise" and follows):
                epilogues.add(result)
            is_movable = node.kind == "reshape" and follows and node.inputs[0] in private
            moved = rewriter.current(node.inputs[0]) if is_movable else None
        # Past a value that must be stored anyway, there is no epilogue left to gain.
        if moved and all(reader.kind == "elementwise" for reader in readers[result]):
            unshaped[result] = moved
    return rewriter.build()


def _moved_up(rewriter: Rewriter, node: Node, unshaped: dict[str, str]) -> str | None:
    result = rewriter.types[node.outputs[0]]
    sources = [unshaped[value] for value in node.inputs if value in unshaped]
    if not sources or rewriter.types[sources[0]].size != result.size:
        return None
    shape = rewriter.types[sources[0]].shape
    shapes = [_operand_shape(rewriter.types[value], result, shape) for value in node.inputs]
    if None in shapes:
        return None
    operands = [
        rewriter.reshaped(unshaped.get(value) or rewriter.current(value), wanted or (), node.name)
        for value, wanted in zip(node.inputs, shapes, strict=True)
    ]
    return rewriter.add(node.operator, operands, node.attributes, node.name)[0]


def _operand_shape(operand: TensorType, result: TensorType, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which an operand broadcasts to `shape` as it did to `result`, if that is easy to see."""
    if operand.size == result.size:
        return shape
    if operand.size == 1:
        return ()
    is_row = operand.shape[-1:] == result.shape[-1:] == shape[-1:] == (operand.size,)
    return (operand.size,) if is_row else None
