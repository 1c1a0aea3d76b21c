from tests.database.fixtures import database, db, postgres  # noqa: F401
