"""What TOSA 1.0 fixes: the numbers in its flatbuffer, each operator's types, and the limits of level 8K."""

from __future__ import annotations

from typing import Literal, NamedTuple

FILE_IDENTIFIER = b"TOSA"
VERSION = (1, 0, 0)

MAX_RANK = 6
MAX_WINDOW = 8192
MAX_STRIDE = 8192
MAX_CONCAT_OPERANDS = 64
MAX_TENSOR_BYTES = (1 << 31) - 1

TYPE_CODES = {"bool": 1, "int8": 3, "int16": 4, "int32": 5, "float32": 7, "float16": 8, "bfloat16": 9}
PROPAGATE_NAN = 1
SINGLE_ROUND, DOUBLE_ROUND = 1, 3

# Types that TOSA lacks, and what holds them. Its integers have no sign, so unsigned ones keep their bits.
# A 64-bit value is admitted only where it is known to fit.
STORED_AS = {
    "uint8": "int8",
    "uint16": "int16",
    "uint32": "int32",
    "int64": "int32",
    "uint64": "int32",
    "float64": "float32",
}

Field = Literal["flag", "number", "numbers", "bytes"]


class Definition(NamedTuple):
    """`code` also selects the attribute table, whose `fields` are in the order of their slots."""

    code: int
    types: tuple[str, ...]
    fields: dict[str, Field]


def stored_type(dtype: str) -> str:
    return STORED_AS.get(dtype, dtype)


def _operator(code: int, types: tuple[str, ...], **fields: Field) -> Definition:
    return Definition(code, types, fields)


_BOOL = ("bool",)
_FLOAT = ("float32",)
_INTEGERS = ("int8", "int16", "int32")
_WIDE = ("int32", "float32")
_NARROW = ("int8", "float32")
_NUMBERS = (*_INTEGERS, *_FLOAT)
# Moving an element does not look at it, so stored types will do.
_MOVABLE = (*_BOOL, *_NUMBERS, *STORED_AS)
_HALVES = ("float16", "bfloat16")


def _convolution(code: int) -> Definition:
    return _operator(
        code, _NARROW, pad="numbers", stride="numbers", dilation="numbers", local_bound="flag", acc_type="number"
    )


# The operators that we write. `types` are those of the first operand, or of the choices for SELECT.
OPERATORS = {
    "ARGMAX": _operator(1, _NARROW, axis="number", nan_mode="number"),
    "AVG_POOL2D": _operator(2, _NARROW, kernel="numbers", stride="numbers", pad="numbers", acc_type="number"),
    "CONV2D": _convolution(3),
    "CONV3D": _convolution(4),
    "DEPTHWISE_CONV2D": _convolution(5),
    "MATMUL": _operator(7, _FLOAT),
    "MAX_POOL2D": _operator(8, _NARROW, kernel="numbers", stride="numbers", pad="numbers", nan_mode="number"),
    "TRANSPOSE_CONV2D": _operator(
        10, _FLOAT, out_pad="numbers", stride="numbers", local_bound="flag", acc_type="number"
    ),
    "CLAMP": _operator(11, _NARROW, min_val="bytes", max_val="bytes", nan_mode="number"),
    "ERF": _operator(12, _FLOAT),
    "SIGMOID": _operator(13, _FLOAT),
    "TANH": _operator(14, _FLOAT),
    "ADD": _operator(15, _WIDE),
    "ARITHMETIC_RIGHT_SHIFT": _operator(16, _INTEGERS, round="flag"),
    "BITWISE_AND": _operator(17, _INTEGERS),
    "BITWISE_OR": _operator(18, _INTEGERS),
    "BITWISE_XOR": _operator(19, _INTEGERS),
    "INTDIV": _operator(20, ("int32",)),
    "LOGICAL_AND": _operator(21, _BOOL),
    "LOGICAL_LEFT_SHIFT": _operator(22, _INTEGERS),
    "LOGICAL_OR": _operator(24, _BOOL),
    "LOGICAL_XOR": _operator(25, _BOOL),
    "MAXIMUM": _operator(26, _WIDE, nan_mode="number"),
    "MINIMUM": _operator(27, _WIDE, nan_mode="number"),
    "MUL": _operator(28, _WIDE),
    "POW": _operator(29, _FLOAT),
    "SUB": _operator(30, _WIDE),
    "TABLE": _operator(31, ("int8",)),
    "ABS": _operator(32, _WIDE),
    "BITWISE_NOT": _operator(33, _INTEGERS),
    "CEIL": _operator(34, _FLOAT),
    "CLZ": _operator(35, ("int32",)),
    "COS": _operator(36, _FLOAT),
    "EXP": _operator(37, _FLOAT),
    "FLOOR": _operator(38, _FLOAT),
    "LOG": _operator(39, _FLOAT),
    "LOGICAL_NOT": _operator(40, _BOOL),
    "NEGATE": _operator(41, _WIDE),
    "RECIPROCAL": _operator(42, _FLOAT),
    "RSQRT": _operator(43, _FLOAT),
    "SIN": _operator(44, _FLOAT),
    "SELECT": _operator(45, _MOVABLE),
    "EQUAL": _operator(46, _WIDE),
    "GREATER": _operator(47, _WIDE),
    "GREATER_EQUAL": _operator(48, _WIDE),
    "REDUCE_ALL": _operator(49, _BOOL, axis="number"),
    "REDUCE_ANY": _operator(50, _BOOL, axis="number"),
    "REDUCE_MAX": _operator(51, _NUMBERS, axis="number", nan_mode="number"),
    "REDUCE_MIN": _operator(52, _NUMBERS, axis="number", nan_mode="number"),
    "REDUCE_PRODUCT": _operator(53, _FLOAT, axis="number"),
    "REDUCE_SUM": _operator(54, _WIDE, axis="number"),
    "CONCAT": _operator(55, _MOVABLE, axis="number"),
    "PAD": _operator(56, _MOVABLE),
    "RESHAPE": _operator(57, _MOVABLE),
    "REVERSE": _operator(58, _MOVABLE, axis="number"),
    "SLICE": _operator(59, _MOVABLE),
    "TILE": _operator(60, _MOVABLE),
    "TRANSPOSE": _operator(61, _MOVABLE, perms="numbers"),
    "GATHER": _operator(62, (*_NUMBERS, *STORED_AS)),
    "CAST": _operator(65, (*_BOOL, *_NUMBERS, *_HALVES)),
    "RESCALE": _operator(
        66,
        _INTEGERS,
        scale32="flag",
        rounding_mode="number",
        per_channel="flag",
        input_unsigned="flag",
        output_unsigned="flag",
    ),
    "CONST": _operator(67, ()),
    "IDENTITY": _operator(68, (*_MOVABLE, *_HALVES)),
    "CONST_SHAPE": _operator(75, ()),
}
