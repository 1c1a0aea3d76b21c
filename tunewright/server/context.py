"""What the routes of one server share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from tunewright.database import Database
from tunewright.server.dispatch import Dispatch
from tunewright.server.metrics import Metrics
from tunewright.server.settings import Settings


@dataclass
class Context:
    database: Database
    settings: Settings
    metrics: Metrics
    dispatch: Dispatch
    # Set when the server begins to shut down, so that long polls and event streams end.
    closing: threading.Event = field(default_factory=threading.Event)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Service = Annotated[Context, Depends(_context)]
