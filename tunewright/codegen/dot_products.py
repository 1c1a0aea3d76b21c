"""Words of narrow integers: joining them, and their dot products by the target's own instructions."""

from __future__ import annotations

from tunewright.codegen.llvm_text import Function, Value, constant, llvm_type
from tunewright.ir.expr import DOT_PRODUCTS, JOINED

_MULTIPLY_PAIRS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


def join(out: Function, low: Value, high: Value) -> Value:
    wide, lanes = JOINED[low.dtype], low.lanes
    if lanes > 1 and out.module.target.dot_products:
        # Those targets are little-endian, and this shuffle cancels the ones that took the halves apart.
        interleaved = out.shuffle(low, high, [lane + half for lane in range(lanes) for half in (0, lanes)])
        return _reinterpret(out, interleaved, wide, lanes)
    shifted = out.binary("shl", out.convert("zext", high, wide), int(low.dtype.removeprefix("int")))
    return out.binary("or", out.convert("zext", low, wide), shifted)


def add_dot_product(out: Function, operation: str, total: Value | None, first: Value, second: Value) -> Value:
    """`total` plus, in each lane, the sum of the products of the elements in two words."""
    lanes, target = first.lanes, out.module.target
    total = total or constant(0, "int32", lanes)
    if operation in target.dot_products and lanes >= 4:
        if operation == "dot_int16":
            # With VNNI, LLVM makes one instruction of this product and the sum.
            halves = [_reinterpret(out, word, "int16", 2 * lanes) for word in (first, second)]
            return out.binary("add", total, out.call(_MULTIPLY_PAIRS[lanes], "int32", lanes, *halves))
        name = (
            "llvm.aarch64.neon.sdot.v4i32.v16i8"
            if operation == "dot_int8"
            else f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
        )
        return out.call(
            name, "int32", lanes, total, *(_reinterpret(out, word, "int8", 4 * lanes) for word in (first, second))
        )
    bits = 16 if operation == "dot_int16" else 8
    for shift in range(32 - bits, -1, -bits):
        elements = [
            out.binary("lshr" if dtype == "uint8" else "ashr", out.binary("shl", word, shift), 32 - bits)
            for word, dtype in zip((first, second), DOT_PRODUCTS[operation], strict=True)
        ]
        total = out.binary("add", total, out.binary("mul", *elements))
    return total


def _reinterpret(out: Function, value: Value, dtype: str, lanes: int) -> Value:
    return Value(out.pure(f"bitcast {value} to {llvm_type(dtype, lanes)}"), dtype, lanes)
