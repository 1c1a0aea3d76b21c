"""Exporting a graph to a file, whole or not at all."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tunewright.errors import TunewrightError
from tunewright.graph import Graph
from tunewright.tosa.flatbuffer import serialize
from tunewright.tosa.lowering import lower
from tunewright.tosa.module import Module, Value
from tunewright.tosa.schema import VERSION, stored_type


class FilePort(NamedTuple):
    """An input or output of the file. Its `dtype` is TOSA's, which holds the `model_dtype` without loss."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    model_dtype: str


class Export(NamedTuple):
    """`operators` counts the file's operators by name, constants aside."""

    version: str
    size: int
    inputs: list[FilePort]
    outputs: list[FilePort]
    operators: dict[str, int]
    floating_point: bool


def write_tosa(graph: Graph, path: Path) -> Export:
    """Lower the graph and write its flatbuffer. An `UnloweredError` lists the nodes that have no TOSA form."""
    module = lower(graph)
    data = serialize(module)
    _write(path, data)
    counts = Counter(step.operator for step in module.operations if step.result.array is None)
    return Export(
        "{}.{}".format(*VERSION),
        len(data),
        [_port(module, value) for value in module.inputs],
        [_port(module, value) for value in module.outputs],
        dict(sorted(counts.items())),
        any("float" in value.dtype for value in (*module.inputs, *(step.result for step in module.operations))),
    )


def _port(module: Module, value: Value) -> FilePort:
    return FilePort(module.names[value.number], value.shape, stored_type(value.dtype), value.dtype)


def _write(path: Path, data: bytes) -> None:
    try:
        if path.is_dir():
            raise TunewrightError(f"{path} is a folder. Name the file, such as {path / 'model.tosa'}.")
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(data)
            return
        final = path.resolve()
        final.parent.mkdir(parents=True, exist_ok=True)
        draft = final.with_name(f".tunewright-{os.getpid()}.tosa")
        try:
            draft.write_bytes(data)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TunewrightError(f"{path} cannot be written: {error.strerror}.") from None
