"""From a scheduled program to machine code."""

from tunewright.codegen.kernel import Kernel, generate
from tunewright.codegen.machine import assembly, compile_object

__all__ = ["Kernel", "assembly", "compile_object", "generate"]
