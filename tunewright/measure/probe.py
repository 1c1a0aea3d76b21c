"""What this machine can do at best, measured with two small kernels on all of a target's threads."""

from __future__ import annotations

import numpy as np

from tunewright.codegen import compile_object
from tunewright.ir import Array
from tunewright.records import Machine
from tunewright.runtime import aligned_empty, load_kernel
from tunewright.target import Target, usable_cores

_STEPS = 200_000
_MOST_BYTES = 512 << 20
_RESULT_BYTES = 64


def probe(target: Target) -> Machine:
    threads, lanes = min(target.threads, usable_cores()), target.lanes(4)
    results = aligned_empty((threads * _RESULT_BYTES,), np.uint8)

    # As many independent chains as the registers hold, so that no multiply-add waits for another.
    chains = target.vector_registers - 4
    operands = aligned_empty(((chains + 1) * lanes,), np.float32)
    operands[...] = 0.5
    seconds = _least_seconds(_module(target, threads, chains, _STEPS, streams=False), target, [operands, results], 40)
    peak = 2 * lanes * chains * _STEPS * threads / seconds

    # Three times the cache, so that little of it is left there from the call before.
    chains = 8
    steps = min(3 * target.l3_bytes, _MOST_BYTES) // (4 * lanes * chains * threads) + 1
    data = aligned_empty(((threads * steps + 1) * chains * lanes + lanes,), np.float32)
    data[...] = 0.5
    seconds = _least_seconds(_module(target, threads, chains, steps, streams=True), target, [data, results], 4)
    return Machine(peak_gflops=peak / 1e9, bandwidth_gbs=data.nbytes / seconds / 1e9)


def _least_seconds(text: str, target: Target, arrays: list[Array], samples: int) -> float:
    kernel = load_kernel(compile_object(text, target), "probe", 0)
    return min(kernel.time(arrays, 1) for _ in range(samples))


def _module(target: Target, threads: int, chains: int, steps: int, *, streams: bool) -> str:
    """Each thread takes `steps` steps on each of its chains: a multiply-add, or adding the next vector in memory."""
    lanes = target.lanes(4)
    vector, numbers = f"<{lanes} x float>", range(chains)
    starts = "\n".join(
        f"%place{n} = getelementptr {vector}, ptr %data, i64 {n + 1}\n%start{n} = load {vector}, ptr %place{n}"
        for n in numbers
    )
    phis = "\n".join(f"%chain{n} = phi {vector} [%start{n}, %task], [%next{n}, %loop]" for n in numbers)
    if streams:
        body = "\n".join(
            f"%from{n} = getelementptr [{chains} x {vector}], ptr %data, i64 %step, i64 {n}\n"
            f"%read{n} = load {vector}, ptr %from{n}\n%next{n} = fadd {vector} %chain{n}, %read{n}"
            for n in numbers
        )
    else:
        body = "\n".join(
            f"%next{n} = call {vector} @llvm.fmuladd.v{lanes}f32({vector} %chain{n}, {vector} %half, {vector} %half)"
            for n in numbers
        )
    stores = "\n".join(f"store volatile {vector} %next{n}, ptr %result" for n in numbers)
    return f"""
        declare void @tunewright_parallel_for(ptr, ptr, i64, i64)
        declare {vector} @llvm.fmuladd.v{lanes}f32({vector}, {vector}, {vector})

        define internal void @share(ptr %arguments, i64 %begin, i64 %end, i64 %slot) nounwind {{
        task:
          %data = load ptr, ptr %arguments
          %second = getelementptr ptr, ptr %arguments, i64 1
          %results = load ptr, ptr %second
          %result = getelementptr [{_RESULT_BYTES} x i8], ptr %results, i64 %slot
          %first = mul i64 %begin, {steps}
          %last = mul i64 %end, {steps}
          %half = load {vector}, ptr %data
          {starts}
          br label %loop
        loop:
          %step = phi i64 [%first, %task], [%stepped, %loop]
          {phis}
          {body}
          %stepped = add i64 %step, 1
          %more = icmp slt i64 %stepped, %last
          br i1 %more, label %loop, label %done
        done:
          {stores}
          ret void
        }}

        define i32 @probe(ptr %arguments, ptr %scratch) nounwind {{
          call void @tunewright_parallel_for(ptr @share, ptr %arguments, i64 {threads}, i64 {threads})
          ret i32 0
        }}
    """
