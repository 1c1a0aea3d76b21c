"""The shapes of a model's inputs, with symbolic sizes bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import GraphProto, ValueInfoProto

from tunewright.frontends.dims import check_dims, refuse_unbound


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
    check_dims(dims, symbols)
    refuse_unbound([name for name in symbols if name not in dims], example=1)
    return [
        None if shape is None else [int(dims[size]) if isinstance(size, str) else size for size in shape]
        for shape in shapes
    ]
