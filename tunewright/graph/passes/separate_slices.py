"""Give each reader of a slice its own. A slice is only a way to read, so each then fuses, and none is copied."""

from __future__ import annotations

from tunewright.graph.graph import Graph, Node
from tunewright.graph.rewriter import Rewriter


def separate_slices(graph: Graph) -> Graph:
    rewriter, readers, returned = Rewriter(graph), graph.readers(), {port.value for port in graph.outputs}
    shared: dict[str, Node] = {}
    for node in graph.nodes:
        for value in dict.fromkeys(node.inputs):
            if source := shared.get(value):
                rewriter.replace(value, rewriter.add("slice", source.inputs, source.attributes, source.name)[0])
        rewriter.keep(node)
        result = node.outputs[0]
        # An output or a reshape needs the elements side by side, and a copy that is made anyway can serve all.
        is_copied = result in returned or any(reader.kind == "reshape" for reader in readers[result])
        if node.operator == "slice" and len(readers[result]) > 1 and not is_copied:
            shared[result] = rewriter.nodes[-1]
    return rewriter.build()
