"""`tunewright operators`"""

from __future__ import annotations

from typing import Annotated

import typer

from tunewright.cli.options import Json
from tunewright.cli.output import print_json
from tunewright.cli.tables import print_table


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
    from tunewright.ops import SPECS, example, find_spec, format_value

    specs = [SPECS[each] for each in sorted(SPECS)] if name is None else [find_spec(name)]
    if as_json:
        print_json({"items": [spec.to_json() for spec in specs]})
    elif name is None:
        print_table(["Operator", "What it does"], ((spec.name, spec.summary) for spec in specs))
        print("\n`tunewright operators NAME` lists an operator's parameters.")
    else:
        (spec,) = specs
        print(f"{spec.name}: {spec.summary}\n")
        rows = (
            (each.name, each.type, "" if each.default is None else format_value(each.default), each.summary)
            for each in spec.parameters
        )
        print_table(["Parameter", "Type", "Default", "Meaning"], rows)
        print(f"\nExample: tunewright tune {example(spec)}")
