"""Joining a package's code: LLVM modules into one, and objects into a shared library."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import llvmlite.binding as llvm

from tunewright.target import Target


def merge_modules(texts: Sequence[str], exports: Mapping[str, str]) -> str:
    """One module that shows only `exports`, under their new names, so that two models fit in one program."""
    context = llvm.create_context()
    merged = llvm.parse_assembly(texts[0], context)
    for text in texts[1:]:
        merged.link_in(llvm.parse_assembly(text, context))
    for function in merged.functions:
        if function.name in exports:
            function.name = exports[function.name]
        elif not function.is_declaration and function.linkage == llvm.Linkage.external:
            function.linkage = llvm.Linkage.internal
    return str(merged)


def link_shared_library(folder: Path, objects: Sequence[str], library: str, target: Target) -> str | None:
    """Link with the system's C compiler. Returns None, or why it could not be done."""
    names = [f"{target.architecture}-linux-gnu-gcc"]
    if target.triple == Target.host().triple:
        names = ["cc", "gcc", "clang", *names]
    linker = next(filter(None, map(shutil.which, names)), None)
    if linker is None:
        return f"no linker was found (looked for {', '.join(names)})"
    # The pool's workers never end, so the library must stay loaded after dlclose().
    options = ["-shared", f"-Wl,-soname,{library}", "-Wl,-z,nodelete", "-Wl,-z,defs"]
    command = [linker, *options, "-o", library, *objects, "-pthread", "-lm"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    return f"{linker} failed: {result.stderr.strip()}" if result.returncode else None
