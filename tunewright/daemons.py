"""What the long-running processes share: their log, and how they are told to stop."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
from datetime import UTC, datetime

# Whatever a record holds beyond these came through `extra`.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, plain: bool) -> None:
        super().__init__()
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._plain:
            details = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
            return f"{time.astimezone():%H:%M:%S} {record.getMessage().strip()}{details}\n{trace}".rstrip()
        head = {"time": time.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
        head |= {"logger": record.name, "message": record.getMessage().strip()}
        return json.dumps(head | fields | ({"exception": trace} if trace else {}), default=str)


def start_logging() -> None:
    """A JSON object a line on standard error, or plain lines where that is a terminal."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(plain=sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tunewright").setLevel(logging.INFO)


def stop_request(*, supervised: bool) -> threading.Event:
    """Set on SIGTERM or SIGINT. For a supervised process, also once its parent closes its standard input."""
    stop = threading.Event()

    def await_end_of_input() -> None:
        while os.read(0, 4096):
            pass
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        # The code that a signal interrupts may hold the event's lock, so another thread sets it.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    if supervised:
        threading.Thread(target=await_end_of_input, daemon=True).start()
    return stop
