"""Bringing a database up to this release's tables, or refusing it untouched."""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, func, inspect, select

from tunewright.database.connection import DatabaseError, Engines
from tunewright.database.schema import REVISION, metadata

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x74756E65
_VERSION = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def stored_revision(connection: Connection, name: str) -> str | None:
    """None for an empty database. One that this release must not touch is refused."""
    tables = set(inspect(connection).get_table_names())
    if "alembic_version" in tables:
        revision = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())
        if revision == REVISION or any(path.name.startswith(f"{revision}_") for path in _MIGRATIONS.glob("*/*.py")):
            return revision
        if "records" in tables:
            raise DatabaseError(
                f"The database {name} is from a newer release (revision {revision}; this one knows up to "
                f"{REVISION}). It was left untouched. Upgrade Tunewright, or name another database."
            )
    # A PostgreSQL database may be shared with other programs, but a SQLite file that holds tables is a slip.
    if connection.dialect.name != "sqlite":
        tables &= {"alembic_version", *metadata.tables}
    if tables:
        raise DatabaseError(
            f"The database {name} belongs to another program (it has a table {min(tables)!r}). "
            "It was left untouched. Name another database."
        )
    return None


def migrate(engines: Engines) -> None:
    """In one transaction and under a lock, so that servers may start together."""
    with engines.write() as connection:
        if not engines.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        revision = stored_revision(connection, engines.name)
        if revision is None:
            # This comes to the same as every migration, and spares a first run the import of Alembic.
            metadata.create_all(connection)
            _VERSION.create(connection)
            connection.execute(_VERSION.insert(), {"version_num": REVISION})
        elif revision != REVISION:
            run_migrations(connection)


def run_migrations(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, REVISION)
