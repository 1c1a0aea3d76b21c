"""The function that runs a whole model. Its calls are a table, so LLVM's work does not grow with the model.

    i32 @tunewright_run(ptr arguments, ptr arena)

`arguments` points to the inputs, the outputs and the weights. The result is 0, or the number, from 1, of the
call that met an index out of range. `@tunewright_profile` takes one more argument: room for the clock's reading,
in nanoseconds, before the first call and after each.
"""

from __future__ import annotations

from collections.abc import Sequence

from tunewright.codegen import Kernel
from tunewright.executable.weights import Weights
from tunewright.graph import Graph
from tunewright.graph.passes.plan_memory import MemoryPlan

RUN, PROFILE = "tunewright_run", "tunewright_profile"

# An operand is an offset into one of the arguments, or into the arena.
_ARENA = -1

_FIXED = """
%operand = type {i64, i64}
; A call: its kernel, its scratch, and the range of its operands.
%call = type {ptr, i64, i64, i64}

declare i64 @tunewright_nanoseconds()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define internal ptr @locate(ptr %arguments, ptr %arena, i64 %argument, i64 %offset) nounwind {
  %in_arena = icmp slt i64 %argument, 0
  %position = select i1 %in_arena, i64 0, i64 %argument
  %given_at = getelementptr ptr, ptr %arguments, i64 %position
  %given = load ptr, ptr %given_at
  %base = select i1 %in_arena, ptr %arena, ptr %given
  %address = getelementptr i8, ptr %base, i64 %offset
  ret ptr %address
}

define internal i32 @run_calls(ptr %arguments, ptr %arena, ptr %times, i64 %calls, i64 %most_operands) nounwind {
entry:
  %table = alloca ptr, i64 %most_operands
  %untimed = icmp eq ptr %times, null
  br label %step
step:
  %number = phi i64 [0, %entry], [%next_number, %invoke]
  br i1 %untimed, label %check, label %clock
clock:
  %now = call i64 @tunewright_nanoseconds()
  %time_at = getelementptr i64, ptr %times, i64 %number
  store i64 %now, ptr %time_at
  br label %check
check:
  %finished = icmp eq i64 %number, %calls
  br i1 %finished, label %succeed, label %fetch
fetch:
  %call_at = getelementptr %call, ptr @calls, i64 %number
  %this = load %call, ptr %call_at
  %first = extractvalue %call %this, 2
  %count = extractvalue %call %this, 3
  br label %gather
gather:
  %position = phi i64 [0, %fetch], [%next_position, %gather]
  %row = add i64 %first, %position
  %operand_at = getelementptr %operand, ptr @operands, i64 %row
  %operand = load %operand, ptr %operand_at
  %argument = extractvalue %operand %operand, 0
  %offset = extractvalue %operand %operand, 1
  %address = call ptr @locate(ptr %arguments, ptr %arena, i64 %argument, i64 %offset)
  %entry_at = getelementptr ptr, ptr %table, i64 %position
  store ptr %address, ptr %entry_at
  %next_position = add i64 %position, 1
  %more = icmp ult i64 %next_position, %count
  br i1 %more, label %gather, label %invoke
invoke:
  %kernel = extractvalue %call %this, 0
  %scratch_offset = extractvalue %call %this, 1
  %scratch = getelementptr i8, ptr %arena, i64 %scratch_offset
  %status = call i32 %kernel(ptr %table, ptr %scratch)
  %next_number = add i64 %number, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %step, label %fail
fail:
  %culprit = trunc i64 %next_number to i32
  ret i32 %culprit
succeed:
  call void @copy_outputs(ptr %arguments, ptr %arena)
  ret i32 0
}
"""


def driver_module(
    graph: Graph, kernels: Sequence[Kernel], values: Sequence[Sequence[str]], plan: MemoryPlan, weights: Weights
) -> str:
    """`values` are each call's inputs and outputs, without the constants that it reads packed."""
    first_output = len(graph.inputs)
    weights_argument = first_output + len(graph.outputs)

    def operand(value: str) -> tuple[int, int]:
        if value in weights.unpacked:
            return weights_argument, weights.unpacked[value]
        space, number = plan.places[value]
        return (_ARENA, number) if space == "arena" else (number + (first_output if space == "output" else 0), 0)

    calls, operands, most_operands = [], list[str](), 1
    for kernel, direct, packed, scratch in zip(kernels, values, weights.packed, plan.scratch, strict=True):
        pairs = [*map(operand, direct), *((weights_argument, offset) for offset in packed)]
        calls.append(f"%call {{ptr @{kernel.symbol}, i64 {scratch}, i64 {len(operands)}, i64 {len(pairs)}}}")
        operands += [f"%operand {{i64 {argument}, i64 {offset}}}" for argument, offset in pairs]
        most_operands = max(most_operands, len(pairs))

    copies = []
    for value, number in plan.copies:
        for name, (argument, offset) in (("from", operand(value)), ("to", (first_output + number, 0))):
            copies.append(
                f"%{name}{number} = call ptr @locate(ptr %arguments, ptr %arena, i64 {argument}, i64 {offset})"
            )
        size = graph.types[value].nbytes
        copies.append(f"call void @llvm.memcpy.p0.p0.i64(ptr %to{number}, ptr %from{number}, i64 {size}, i1 false)")

    sizes = f"i64 {len(calls)}, i64 {most_operands}"
    return "\n".join(
        [
            _FIXED,
            *(f"declare i32 @{symbol}(ptr, ptr)" for symbol in dict.fromkeys(kernel.symbol for kernel in kernels)),
            f"@calls = private constant [{len(calls)} x %call] [{', '.join(calls)}]",
            f"@operands = private constant [{len(operands)} x %operand] [{', '.join(operands)}]",
            "define internal void @copy_outputs(ptr %arguments, ptr %arena) nounwind {",
            *copies,
            "ret void",
            "}",
            f"define i32 @{RUN}(ptr %arguments, ptr %arena) nounwind {{",
            f"%status = call i32 @run_calls(ptr %arguments, ptr %arena, ptr null, {sizes})",
            "ret i32 %status",
            "}",
            f"define i32 @{PROFILE}(ptr %arguments, ptr %arena) nounwind {{",
            f"%times_at = getelementptr ptr, ptr %arguments, i64 {weights_argument + 1}",
            "%times = load ptr, ptr %times_at",
            f"%status = call i32 @run_calls(ptr %arguments, ptr %arena, ptr %times, {sizes})",
            "ret i32 %status",
            "}",
        ]
    )
