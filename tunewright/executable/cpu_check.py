"""Whether a CPU can run a target's code: asked from Python, and asked by a package of itself."""

from __future__ import annotations

from tunewright.errors import TunewrightError
from tunewright.target import Target

# feature: (CPUID leaf, bit in EBX, or in ECX counted from 32, the registers that the system must save)
_X86_FEATURES = {
    "fma": (1, 32 + 12, 0x06),
    "avx2": (7, 5, 0x06),
    "avx512f": (7, 16, 0xE6),
    "avx512dq": (7, 17, 0xE6),
    "avx512bw": (7, 30, 0xE6),
    "avx512vl": (7, 31, 0xE6),
    "avx512vnni": (7, 32 + 11, 0xE6),
}
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_OSXSAVE_AND_AVX = 1 << (32 + 27) | 1 << (32 + 28)

# LLVM has no intrinsic for CPUID, and llvmlite has an assembler for the host alone, so this is machine code.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "89f8"  # mov eax, edi
    "31c9"  # xor ecx, ecx
    "0fa2"  # cpuid
    "48c1e120"  # shl rcx, 32
    "488d040b"  # lea rax, [rbx + rcx]
    "5b"  # pop rbx
    "c3"  # ret
)


def require_runnable(target: Target) -> None:
    host = Target.host()
    mend = "Compile for this machine, or write a package and run it on that one."
    if target.architecture != host.architecture:
        raise TunewrightError(f"This code is for {target.architecture}, and this CPU is {host.architecture}. {mend}")
    if missing := [feature for feature in target.features if feature not in host.features]:
        raise TunewrightError(f"This code needs {', '.join(missing)}, which this CPU ({host.cpu}) lacks. {mend}")


def portable_attributes(target: Target) -> str:
    """For functions that run before the check has passed."""
    if target.architecture != "x86_64":
        return "nounwind noinline"
    return 'nounwind noinline "target-cpu"="x86-64" "target-features"="+xsave"'


def cpu_check_function(target: Target) -> str:
    """Defines `i1 @cpu_fits()`. NEON is part of AArch64, and Apple's CPUs all have dot products."""
    attributes = portable_attributes(target)
    if "dotprod" in target.features and "linux" in target.triple:
        return f"""
declare i64 @getauxval(i64)

define internal i1 @cpu_fits() {attributes} {{
  %capabilities = call i64 @getauxval(i64 {_AT_HWCAP})
  %found = and i64 %capabilities, {_HWCAP_ASIMDDP}
  %fits = icmp ne i64 %found, 0
  ret i1 %fits
}}
"""
    if target.architecture != "x86_64" or not target.features:
        return f"define internal i1 @cpu_fits() {attributes} {{\n  ret i1 true\n}}"
    masks, registers = {1: _OSXSAVE_AND_AVX, 7: 0}, 0
    for leaf, bit, saved in map(_X86_FEATURES.__getitem__, target.features):
        masks[leaf] |= 1 << bit
        registers |= saved
    code = "".join(f"\\{byte:02X}" for byte in _CPUID)
    return f"""
declare i64 @llvm.x86.xgetbv(i32)

define weak hidden i64 @tunewright_cpuid(i32 %leaf) naked {attributes} prologue [{len(_CPUID)} x i8] c"{code}" {{
  unreachable
}}

define internal i1 @cpu_fits() {attributes} {{
entry:
  %basic = call i64 @tunewright_cpuid(i32 1)
  %basic_found = and i64 %basic, {masks[1]}
  %has_basic = icmp eq i64 %basic_found, {masks[1]}
  br i1 %has_basic, label %extended_check, label %unfit
extended_check:
  %extended = call i64 @tunewright_cpuid(i32 7)
  %extended_found = and i64 %extended, {masks[7]}
  %has_extended = icmp eq i64 %extended_found, {masks[7]}
  %saved = call i64 @llvm.x86.xgetbv(i32 0)
  %saved_found = and i64 %saved, {registers}
  %has_saved = icmp eq i64 %saved_found, {registers}
  %fits = and i1 %has_extended, %has_saved
  ret i1 %fits
unfit:
  ret i1 false
}}
"""
