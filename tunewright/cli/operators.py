"""`tunewright operators`"""

from __future__ import annotations

from typing import Annotated

import typer

from tunewright.cli.options import Json
from tunewright.cli.output import console, print_json


def command(
    name: Annotated[str | None, typer.Argument(help="One operator, to see its parameters.", show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """List the operators that a spec can name.

    \b
    Examples:
      tunewright operators
      tunewright operators conv2d
    """
    from rich.table import Table

    from tunewright.ops import SPECS, example, find_spec, format_value

    specs = [SPECS[each] for each in sorted(SPECS)] if name is None else [find_spec(name)]
    if as_json:
        print_json({"items": [spec.to_json() for spec in specs]})
        return
    output = console()
    if name is None:
        table = Table("Operator", "What it does", box=None, pad_edge=False)
        for spec in specs:
            table.add_row(spec.name, spec.summary)
        output.print(table)
        output.print("\n`tunewright operators NAME` lists an operator's parameters.")
        return
    (spec,) = specs
    table = Table("Parameter", "Type", "Default", "Meaning", box=None, pad_edge=False)
    for parameter in spec.parameters:
        default = "" if parameter.default is None else format_value(parameter.default)
        table.add_row(parameter.name, parameter.type, default, parameter.summary)
    output.print(f"{spec.name}: {spec.summary}\n", table, f"\nExample: tunewright tune {example(spec)}")
