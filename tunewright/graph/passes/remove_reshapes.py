"""A reshape that is left as a kernel of its own becomes an alias of its input: no call and no copy."""

from __future__ import annotations

import dataclasses

from tunewright.graph.kernels import KernelGraph


def remove_reshapes(kernels: KernelGraph) -> KernelGraph:
    """No kernel writes to a value that it reads, so an alias is right whoever else reads either name."""
    calls, aliases = [], dict(kernels.aliases)
    for call in kernels.calls:
        if call.operators == ("reshape",) and call.inputs:
            aliases[call.outputs[0]] = aliases.get(call.inputs[0], call.inputs[0])
        else:
            calls.append(call)
    return dataclasses.replace(kernels, calls=tuple(calls), aliases=aliases)
