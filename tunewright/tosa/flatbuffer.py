"""Writing a module as the flatbuffer that Arm's tools read. Slots are numbered as in TOSA's schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from tunewright.errors import TunewrightError
from tunewright.tosa.module import SHAPE, Module, Operation, Value
from tunewright.tosa.schema import FILE_IDENTIFIER, OPERATORS, TYPE_CODES, VERSION, Field, stored_type

# A flatbuffer's offsets are signed 32-bit numbers. The rest is left for the tables.
MAX_CONSTANT_BYTES = (2 << 30) - (64 << 20)
_DATA_ALIGNMENT = 8
_ENTRY = "main"


def serialize(module: Module) -> bytes:
    constants = [step.result for step in module.operations if step.result.array is not None]
    size = sum(value.size * _layout(value).itemsize for value in constants)
    if size > MAX_CONSTANT_BYTES:
        raise TunewrightError(
            f"The weights take {size >> 20} MiB, and a TOSA file holds at most {MAX_CONSTANT_BYTES >> 20} MiB. "
            "Quantise the model, or export it in parts."
        )
    return _Writer(module, size + 256 * len(module.operations)).file()


def _layout(value: Value) -> np.dtype[Any]:
    return np.dtype("int64" if value.dtype == SHAPE else stored_type(value.dtype)).newbyteorder("<")


class _Writer:
    """Each method writes one object and returns its offset. Children are written before their table."""

    def __init__(self, module: Module, expected_bytes: int) -> None:
        self.module = module
        self.buffer = flatbuffers.Builder(min(expected_bytes, MAX_CONSTANT_BYTES))
        self.buffer.ForceDefaults(True)  # the schema's defaults are not all zero
        self.names = {number: self.buffer.CreateString(name) for number, name in module.names.items()}

    def file(self) -> bytes:
        module, entry = self.module, self.buffer.CreateString(_ENTRY)
        values = [*module.inputs, *(step.result for step in module.operations)]
        block = self.table(
            ("offset", entry),
            ("offset", self.vector([self.operation(step) for step in module.operations])),
            ("offset", self.vector([self.tensor(value) for value in values if value.dtype != SHAPE])),
            ("offset", self.references(module.inputs)),
            ("offset", self.references(module.outputs)),
            ("offset", self.vector([self.shape(value) for value in values if value.dtype == SHAPE])),
        )
        region = self.table(("offset", entry), ("offset", self.vector([block])))
        is_draft = False
        version = self.table(*(("number", part) for part in VERSION), ("byte", is_draft))
        self.buffer.Finish(self.table(("offset", version), ("offset", self.vector([region]))), FILE_IDENTIFIER)
        return bytes(self.buffer.Output())

    def operation(self, step: Operation) -> int:
        definition = OPERATORS[step.operator]
        attributes = self.table(*(self.field(kind, step.attributes[name]) for name, kind in definition.fields.items()))
        return self.table(
            ("number", definition.code),
            ("byte", definition.code),
            ("offset", attributes),
            ("offset", self.references(step.operands)),
            ("offset", self.references([step.result])),
        )

    def field(self, kind: Field, value: Any) -> tuple[str, int]:
        if kind == "numbers":
            return "offset", self.numbers(value)
        if kind == "bytes":
            return "offset", self.data(value.ljust(_DATA_ALIGNMENT, b"\0"))
        return "byte" if kind == "flag" else "number", int(value)

    def tensor(self, value: Value) -> int:
        return self.table(
            ("offset", self.names[value.number]),
            ("offset", self.numbers(value.shape)),
            ("number", TYPE_CODES[stored_type(value.dtype)]),
            ("offset", self.contents(value)),
        )

    def shape(self, value: Value) -> int:
        return self.table(
            ("offset", self.names[value.number]), ("number", value.size), ("offset", self.contents(value))
        )

    def contents(self, value: Value) -> int:
        return self.data(b"" if value.array is None else value.array.astype(_layout(value), copy=False).tobytes())

    def data(self, content: bytes) -> int:
        self.buffer.Prep(_DATA_ALIGNMENT, len(content))
        return int(self.buffer.CreateByteVector(content))

    def numbers(self, entries: Sequence[int]) -> int:
        return int(self.buffer.CreateNumpyVector(np.array(entries, "<i4")))

    def references(self, values: Sequence[Value]) -> int:
        return self.vector([self.names[value.number] for value in values])

    def vector(self, offsets: Sequence[int]) -> int:
        self.buffer.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.buffer.PrependUOffsetTRelative(offset)
        return int(self.buffer.EndVector())

    def table(self, *fields: tuple[str, int]) -> int:
        prepend = {
            "offset": self.buffer.PrependUOffsetTRelativeSlot,
            "number": self.buffer.PrependInt32Slot,
            "byte": self.buffer.PrependUint8Slot,
        }
        self.buffer.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            prepend[kind](slot, int(value), 0)
        return int(self.buffer.EndObject())
