import pytest

from tests.server.harness import serving
from tunewright.database import open_database


@pytest.fixture
def api(database):
    with serving(database) as served:
        yield served


@pytest.fixture
def small_database(tmp_path):
    """For what does not depend on the engine."""
    with open_database(tmp_path / "tuning.db") as opened:
        yield opened


@pytest.fixture
def small_api(small_database):
    with serving(small_database) as served:
        yield served
