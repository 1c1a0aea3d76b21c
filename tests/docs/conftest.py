from tests.database.fixtures import postgres  # noqa: F401
from tests.frontends.pytorch.fixtures import torch  # noqa: F401
from tests.server.fixtures import small_api, small_database  # noqa: F401
