"""The shapes of a model's inputs, with symbolic sizes bound."""

from __future__ import annotations

import numbers
import shlex
from collections.abc import Mapping, Sequence

from onnx import GraphProto, ValueInfoProto

from tunewright.errors import TunewrightError


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Older exporters list the weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer} | {
        tensor.values.name for tensor in graph.sparse_initializer
    }
    return [entry for entry in graph.input if entry.name not in weights]


def declared_shape(entry: ValueInfoProto) -> list[int | str] | None:
    """Numbers and symbols, or None without a rank. A size with neither is named after its input and axis."""
    if not entry.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else str(size.dim_param if size.dim_param not in ("", "?") else f"{entry.name}_dim{axis}")
        for axis, size in enumerate(entry.type.tensor_type.shape.dim)
    ]


def bound_shapes(inputs: Sequence[ValueInfoProto], dims: Mapping[str, int]) -> list[list[int] | None]:
    shapes = list(map(declared_shape, inputs))
    symbols = dict.fromkeys(size for shape in shapes for size in shape or () if isinstance(size, str))
    if not isinstance(dims, Mapping):
        raise TunewrightError(f"dims maps names to sizes, as in {{'batch': 1}}; it cannot be {dims!r}.")
    for name, size in dims.items():
        if name not in symbols:
            known = f"It has: {', '.join(map(repr, symbols))}." if symbols else "Its shapes are all fixed."
            raise TunewrightError(f"The model has no symbolic size {name!r}. {known}")
        if not isinstance(size, numbers.Integral) or isinstance(size, bool) or size < 0:
            raise TunewrightError(f"The size {name!r} must be a whole number of 0 or more, not {size!r}.")
    if unbound := [name for name in symbols if name not in dims]:
        flags = " ".join(f"--dim {shlex.quote(f'{name}=1')}" for name in unbound)
        raise TunewrightError(
            f"The model's inputs have sizes without a value: {', '.join(map(repr, unbound))}. Give the sizes that you "
            f"will run with, as in {flags} (in Python, dims={dict.fromkeys(unbound, 1)})."
        )
    return [
        None if shape is None else [int(dims[size]) if isinstance(size, str) else size for size in shape]
        for shape in shapes
    ]
