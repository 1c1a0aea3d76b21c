"""The report of a model that cannot be imported: every node at fault, at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunewright.errors import TunewrightError

SHOWN = 10


@dataclass(frozen=True)
class Unsupported:
    """`needs` names the model's inputs that give a shape here, so that fixing their values would mend the node."""

    node: str
    operator: str
    reason: str
    needs: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"node {self.node!r} ({self.operator}): {self.reason}"


class UnsupportedModelError(TunewrightError):
    """Some nodes of a model cannot be imported. `nodes` lists them all."""

    def __init__(self, nodes: Sequence[Unsupported]) -> None:
        super().__init__(list(nodes))  # the one argument lets the error cross processes
        self.nodes = list(nodes)

    def __str__(self) -> str:
        if len(self.nodes) == 1:
            return f"Cannot import {self.nodes[0]}"
        lines = [f"Cannot import {len(self.nodes)} nodes:", *(f"  {node}" for node in self.nodes[:SHOWN])]
        if len(self.nodes) > SHOWN:
            lines.append(f"  and {len(self.nodes) - SHOWN} more. `tunewright inspect` lists them all.")
        return "\n".join(lines)
