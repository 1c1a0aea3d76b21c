"""Converters for control flow whose course is known beforehand: a branch is chosen, and a loop is unrolled."""

from __future__ import annotations

from onnx import GraphProto

from tunewright.frontends.onnx.elementwise import scalar
from tunewright.frontends.onnx.node import Node, Results, converts
from tunewright.ops.shapes import checked_axis, require


@converts("If", note="the condition must fold to a constant")
def _if(node: Node) -> Results:
    condition, branches = scalar(node[0]), (node.attribute("else_branch"), node.attribute("then_branch"))
    require(condition is not None, "its condition must be constant or fold to a constant.")
    return node.call(branches[bool(condition)], [])


@converts("Scan", note="unrolled")
def _scan(node: Node) -> Results:
    body, inputs, count = node.attribute("body"), node.inputs(), node.attribute("num_scan_inputs")
    require(0 < count <= len(inputs), f"num_scan_inputs must be from 1 to {len(inputs)}, not {count}.")
    state, scanned = inputs[:-count], inputs[-count:]
    listed = node.attribute("scan_input_axes") or [0] * count
    axes = [checked_axis(axis, x.rank) for axis, x in zip(listed, scanned, strict=True)]
    backwards = node.attribute("scan_input_directions") or [0] * count
    length = scanned[0].shape[axes[0]]
    require(
        length and all(x.shape[axis] == length for x, axis in zip(scanned, axes, strict=True)),
        "the scanned inputs must be equally long, and not empty.",
    )
    node.emitter.require_room(length * max(len(body.node), 1))
    steps = []
    for step in range(length):
        places = [length - 1 - step if reverse else step for reverse in backwards]
        slices = [node.take(*entry) for entry in zip(scanned, axes, places, strict=True)]
        results = node.call(body, state + slices)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    columns = list(zip(*steps, strict=True))
    listed = node.attribute("scan_output_axes") or [0] * len(columns)
    backwards = node.attribute("scan_output_directions") or [0] * len(columns)
    return state + [
        node.stack(column[:: -1 if reverse else 1], checked_axis(axis, column[0].rank + 1))
        for column, axis, reverse in zip(columns, listed, backwards, strict=True)
    ]


def _passes_condition_on(body: GraphProto) -> bool:
    """Whether a loop's body returns the condition as it got it, so that the trip count alone ends the loop."""
    given, returned = body.input[1].name, body.output[0].name
    copies = (node.output for node in body.node if node.op_type == "Identity" and given in node.input)
    return given == returned or any(returned in names for names in copies)


@converts("Loop", constants=("M",), note="unrolled; the condition must fold to a constant")
def _loop(node: Node) -> Results:
    body, given = node.attribute("body"), node.optional(1)
    require(node.optional(0), "it needs a trip count.")
    trips, state = int(node.array(0).item()), [node[position] for position in range(2, len(node.given))]
    condition, steps = given or node.constant(True, "bool"), []
    endless = not given or _passes_condition_on(body)
    for step in range(trips):
        # Without a condition among the inputs, ONNX has the body's own ignored.
        require(not given or scalar(condition) is not None, "its condition must be constant or fold to a constant.")
        if given and not scalar(condition):
            break
        node.emitter.require_room((trips - step) * max(len(body.node), 1) if endless else 0)
        condition, *results = node.call(body, [node.constant(step, "int64"), condition, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return state + [node.stack(column, 0) for column in zip(*steps, strict=True)]
