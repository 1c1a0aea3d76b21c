"""Checks on the arguments that tuning and compiling share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tunewright.errors import TunewrightError

if TYPE_CHECKING:
    from tunewright.rules import Rule

DatabaseName = str | os.PathLike[str] | None


def check_records(db: object, server: object) -> None:
    if db is not None and server is not None:
        raise TunewrightError(
            "Records are in a database or on a server. Give db (--db) or server (--server), not both."
        )
    if not isinstance(db, str | os.PathLike | None):
        raise TunewrightError(f"db must be a path or a SQLAlchemy URL, not {db!r}.")
    if not isinstance(server, str | None):
        raise TunewrightError(f"server must be a URL, such as http://localhost:8000, not {server!r}.")


def check_rules(rules: Sequence[Rule] | None) -> None:
    if rules is None:
        return
    from tunewright.rules import Rule

    if not isinstance(rules, Sequence) or not all(isinstance(rule, Rule) for rule in rules):
        raise TunewrightError("rules must be a list of Rule instances, such as [MyRule(), *tunewright.DEFAULT_RULES].")
