"""Faults to plant, so that tests can show that the fuzzers notice them."""

import re
from unittest import mock

from tunewright.codegen.memory import Memory
from tunewright.ir import Index


def planted_read(place_in):
    """Generated code also reads, and ignores, the element `place_in(name, size)` of each buffer that it touches."""

    def with_read(access):
        def accessing(memory, buffer, *arguments, **options):
            if (place := place_in(buffer.name, buffer.size)) is not None:
                memory.out.assign(f"load volatile i8, ptr {memory.addresses.pointer(buffer, Index({}, place))}")
            return access(memory, buffer, *arguments, **options)

        return accessing

    return mock.patch.multiple(Memory, load=with_read(Memory.load), store=with_read(Memory.store))


def pasted_test(report):
    """The first test in a campaign's report, as a function."""
    found, names = re.search(r"^def (\w+)\(\):\n(?:(?:    .*)?\n)+", report, re.MULTILINE), {}
    exec(found[0], names)
    return names[found[1]]
