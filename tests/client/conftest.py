from tests.database.fixtures import database, db, postgres  # noqa: F401
from tests.server.fixtures import api, small_api, small_database  # noqa: F401
