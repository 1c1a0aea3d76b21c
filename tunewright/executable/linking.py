"""Joining a package's code: LLVM modules into one, and objects into a shared library."""

from __future__ import annotations

import errno
import os
import shutil
import struct
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import llvmlite.binding as llvm

from tunewright.files import OUT_OF_ROOM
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
    """Link with the system's C compiler. Returns None, or why it could not be done. A full disk is an `OSError`."""
    names = [f"{target.architecture}-linux-gnu-gcc"]
    if target.triple == Target.host().triple:
        names = ["cc", "gcc", "clang", *names]
    linker = next(filter(None, map(shutil.which, names)), None)
    if linker is None:
        return f"no linker was found (looked for {', '.join(names)})"
    # The pool's workers never end, so the library must stay loaded after dlclose().
    options = ["-shared", f"-Wl,-soname,{library}", "-Wl,-z,nodelete", "-Wl,-z,defs"]
    command = [linker, *options, "-o", library, *objects, "-pthread", "-lm"]
    # In English, so that a want of room can be told from a want of tools.
    english = {**os.environ, "LC_ALL": "C"}
    result = subprocess.run(
        command, cwd=folder, env=english, capture_output=True, text=True, errors="replace", restore_signals=False
    )
    if not result.returncode:
        _require_whole(folder / library)
        return None
    for number in OUT_OF_ROOM:
        if os.strerror(number) in result.stderr:
            raise OSError(number, os.strerror(number))
    return f"{linker} failed: {result.stderr.strip()}"


def _require_whole(library: Path) -> None:
    """GNU ld reports success although its last write failed. That is the table of sections, which ends the file."""
    with library.open("rb") as file:
        table, entry_bytes, entries = struct.unpack("<40xQ10xHH2x", file.read(64))
    if library.stat().st_size < table + entry_bytes * entries:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
