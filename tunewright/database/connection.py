"""Reaching SQLite or PostgreSQL, and saying plainly what went wrong there."""

from __future__ import annotations

import contextlib
import os
import re
import select
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.pool import QueuePool, StaticPool

from tunewright.errors import TunewrightError

BUSY_SECONDS = 30.0

_SQLITE_MENDS = {
    "SQLITE_NOTADB": "is not a database. Name another file",
    "SQLITE_CORRUPT": "is damaged. Restore it from a backup, or name another file",
    "SQLITE_READONLY": "is read-only. Make it and its folder writable, or name another file",
    "SQLITE_CANTOPEN": "cannot be opened. Check the permissions of the file and its folder",
    "SQLITE_BUSY": "is locked by another program. Close that program, or try again",
    "SQLITE_FULL": "cannot grow, as the disk is full. Free some space; what was stored is safe",
    "SQLITE_IOERR": "cannot be read or written. Check that the disk works and has room",
}


class DatabaseError(TunewrightError):
    """The database cannot be reached, read or written."""


class NotFoundError(TunewrightError):
    """There is no such job, workload, record, worker or token."""


class ConflictError(TunewrightError):
    """The request does not fit the present state, such as a report under a lease that has run out."""


def locate(db: str | os.PathLike[str] | None) -> URL:
    """The URL for a path, a URL, or None for the default."""
    if db is None:
        db = os.environ.get("TUNEWRIGHT_DB") or platformdirs.user_data_path("tunewright") / "tuning.db"
    if not isinstance(db, str | os.PathLike) or not str(db).strip() or "\0" in str(db):
        raise DatabaseError(f"{db!r} is not a database. Give the path of a SQLite file, or a postgresql:// URL.")
    if not isinstance(db, str) or not re.match(r"\s*[\w+]+://", db):
        url = URL.create("sqlite", database=os.fspath(db))
    else:
        try:
            url = make_url(db.strip())
        except (exc.ArgumentError, ValueError):
            raise DatabaseError("The database URL is malformed. Write postgresql://USER:PASSWORD@HOST/NAME.") from None
    backend = url.drivername.partition("+")[0].lower()
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise DatabaseError(f"{backend} databases are not supported. Give a SQLite path, or a postgresql:// URL.")
    if url.database in (None, "", ":memory:"):
        return URL.create("sqlite")
    return URL.create("sqlite", database=os.path.abspath(os.path.expanduser(str(url.database))))


class Engines:
    """Transactions on one database. With SQLite, a process has any number of readers and one writer."""

    def __init__(self, url: URL, *, frozen: bool = False) -> None:
        self.url = url
        self.is_sqlite = url.drivername == "sqlite"
        self.path = Path(url.database) if self.is_sqlite and url.database else None
        public = url.set(drivername="postgresql", query={})
        self.name = str(self.path or ":memory:") if self.is_sqlite else public.render_as_string()
        self._frozen = frozen
        self._turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self.is_sqlite:
            self._turn = threading.RLock()
            self._writer = create_engine("sqlite://", creator=self._connect_sqlite, poolclass=StaticPool)
            self._reader = self._writer
            if self.path:
                self._reader = create_engine(
                    "sqlite://", creator=self._connect_sqlite, poolclass=QueuePool, pool_size=8, max_overflow=-1
                )
        else:
            self._writer = _postgresql_engine(url)
            # A query's plan must suit its parameters, as one workload may have a thousand times the records of another.
            unprepared = {"prepare_threshold": None}
            self._reader = _postgresql_engine(url, isolation_level="AUTOCOMMIT", connect_args=unprepared)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection outside any transaction: each statement sees what has been committed."""
        shared = self._turn if self._reader is self._writer else contextlib.nullcontext()
        with self._plain_errors(), shared, self._reader.connect() as connection:
            yield connection

    @contextlib.contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, on the disk by the time that the block is left."""
        with self._plain_errors(), self._turn, self._writer.begin() as connection:
            if self.is_sqlite:
                # A transaction that reads first could not wait for the write lock later.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()

    def _connect_sqlite(self) -> sqlite3.Connection:
        address = self.path.as_uri() + "?immutable=1" * self._frozen if self.path else ":memory:"
        connection = sqlite3.connect(address, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        try:
            for setting in ("foreign_keys=ON", "synchronous=FULL", "journal_size_limit=67108864"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.TimeoutError:
            raise DatabaseError(f"Every connection to the database {self.name} is busy. Try again.") from None
        except exc.DBAPIError as error:
            code = "_".join(getattr(error.orig, "sqlite_errorname", "").split("_")[:2])
            cause = _SQLITE_MENDS.get(code) or f"cannot be used: {' '.join(str(error.orig).split())}"
            raise DatabaseError(f"The database {self.name} {cause.rstrip('.')}.") from error


def _postgresql_engine(url: URL, **options: Any) -> Engine:
    settings = {
        "connect_timeout": "5",
        "tcp_user_timeout": "30000",
        # A server that freezes inside a transaction must not keep its row locks from the others.
        "options": "-c idle_in_transaction_session_timeout=30s -c jit=off",
        "client_encoding": "utf8",
    }
    try:
        engine = create_engine(url.set(query={**settings, **url.query}), pool_size=6, max_overflow=0, **options)
    except ImportError:
        raise DatabaseError("PostgreSQL needs psycopg. Install Tunewright with its `postgres` extra.") from None
    event.listen(engine, "checkout", _refuse_if_closed)
    return engine


def _refuse_if_closed(connection: Any, *_: object) -> None:
    """An idle connection has something to read only if PostgreSQL has hung up. Seeing that costs no round trip."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    if watcher.poll(0):
        raise exc.DisconnectionError


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has the `on_conflict_...` methods, which both engines spell alike."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
