"""Handing batches to waiting workers, with one look at the database for all of them."""

from __future__ import annotations

import time
from typing import Any

from fastapi.concurrency import run_in_threadpool

from tunewright.database import Database, workers
from tunewright.database.schema import AnyRow

POLL_SECONDS = 0.03


class Dispatch:
    """The counts here are only a hint that spares idle workers a transaction each; the lease is what decides."""

    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database, self._lease_seconds = database, lease_seconds
        self._free: dict[int, int] = {}
        self._next_look = 0.0

    def lease(self, key: str, *, is_retry: bool = False) -> tuple[AnyRow, dict[str, Any] | None]:
        with self._database.write() as connection:
            worker = workers.find(connection, key)
            has_left = is_retry and not worker.expires_at
            return worker, None if has_left else workers.lease(connection, worker, self._lease_seconds)

    async def take_turn(self, target_id: int) -> bool:
        """Whether a batch seems to wait for this target that no other caller was told of."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + POLL_SECONDS
            self._free = await run_in_threadpool(self._look)
        if self._free.get(target_id, 0) <= 0:
            return False
        self._free[target_id] -= 1
        return True

    def _look(self) -> dict[int, int]:
        with self._database.read() as connection:
            return workers.free_batches(connection)
