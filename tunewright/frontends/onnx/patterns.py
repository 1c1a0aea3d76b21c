"""Operators that a model spells out in several nodes, and that are more accurate as one."""

from __future__ import annotations

from tunewright.frontends.onnx.emitter import Value
from tunewright.frontends.onnx.node import Node


def spelled_log_softmax(node: Node, shifted: Value, offset: Value) -> Value | None:
    """`shifted - offset` as one operator, if it is `s - log(sum(exp(s)))` with `s = x - max(x)`.

    Taken literally, the sum rounds away the log-probability of a class that is nearly certain.
    """
    origin = node.emitter.origin
    logarithm, difference = origin(offset, "log"), origin(shifted, "subtract")
    if not logarithm or not difference:
        return None
    x, subtracted = difference.inputs
    total, peak = origin(logarithm.inputs[0], "reduce_sum"), origin(subtracted, "reduce_max")
    if not total or not peak or total.attributes != peak.attributes or peak.inputs[0].name != x.name:
        return None
    raised, axes = origin(total.inputs[0], "exp"), total.attributes["axes"]
    if not raised or raised.inputs[0].name != shifted.name or len(axes) != 1 or not total.attributes.get("keepdims"):
        return None
    return node.apply("log_softmax", x, axis=axes[0])
