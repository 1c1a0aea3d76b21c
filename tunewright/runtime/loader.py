"""Loading object code into this process, next to the thread pool that all of it shares."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tunewright.ir import Array
from tunewright.runtime.pool import llvm_source, pool_module
from tunewright.target import Target, usable_cores

_SHARED_SYMBOLS = ("tunewright_parallel_for", "tunewright_nanoseconds")
# CPython's calling conventions for built-in functions.
_METH_O, _METH_FASTCALL = 0x08, 0x80


class Library:
    """Linked object code. It is unloaded when the last reference to this goes."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        # An engine keeps a little of every library that it ever linked, so each library gets its own.
        engine = llvm.create_lljit_compiler(suppress_errors=True)
        self._tracker = builder.link(engine, "library")
        # Held from outside, since the collector would finalise the two in any order if a cycle owned them.
        weakref.finalize(self, _unload, self._tracker, engine).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def _unload(tracker: Any, engine: Any) -> None:
    tracker.close()
    engine.close()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@dataclass(frozen=True)
class Runtime:
    """`call(function, scratch, *arrays)` and `address(array)` take ndarrays only, and do not check that."""

    library: Library
    call: Callable[..., int]
    address: Callable[[Array], int]

    def load(self, objects: Iterable[bytes], exports: Iterable[str]) -> Library:
        return Library(objects, exports, {name: self.library[name] for name in _SHARED_SYMBOLS})


_started: list[Runtime] = []
_starting = threading.Lock()


def start_runtime(compile_object: Callable[[str, Target], bytes]) -> Runtime:
    """This process's runtime, compiled on the first call. No thread starts before a kernel needs it."""
    if not _started:
        with _starting:
            if not _started:
                _started.append(build_runtime(compile_object, usable_cores()))
    return _started[0]


def current_runtime() -> Runtime:
    if not _started:
        raise RuntimeError("Call start_runtime() before loading code.")
    return _started[0]


def build_runtime(compile_object: Callable[[str, Target], bytes], cores: int) -> Runtime:
    """A runtime with a pool of its own. It is never unloaded, as its workers never end."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = Target.host()
    text = pool_module(target, cores) + llvm_source("bridge.ll", object_header=object.__basicsize__)
    exports = [*_SHARED_SYMBOLS, "tunewright_forget_threads", "tunewright_call", "tunewright_address"]
    library = _keep_for_ever(Library([compile_object(text, target)], exports, {}))
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tunewright_forget_threads"]))
    runtime = Runtime(
        library,
        _built_in(b"call", library["tunewright_call"], _METH_FASTCALL),
        _built_in(b"address", library["tunewright_address"], _METH_O),
    )
    probe = np.empty(1)
    if runtime.address(probe) != probe.ctypes.data:
        raise RuntimeError(f"NumPy {np.__version__} lays out its arrays in a way that this release does not know.")
    return runtime


def _built_in(name: bytes, address: int, convention: int) -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    definition = _keep_for_ever(_MethodDefinition(name, address, convention, None))
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), None, None)


def _keep_for_ever(value: Any) -> Any:
    """Leak a reference, so that not even the interpreter's shutdown frees what a spinning worker runs."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
