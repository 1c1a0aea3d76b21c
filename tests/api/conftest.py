from tests.server.fixtures import small_api, small_database  # noqa: F401
