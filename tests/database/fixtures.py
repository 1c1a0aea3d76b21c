"""Fixtures that run a test on SQLite and on PostgreSQL."""

import os

import pytest

from tests.database.postgres import Cluster, find_binaries
from tunewright.database import open_database

_CLUSTER = pytest.StashKey[Cluster]()


@pytest.fixture(scope="session")
def postgres(request):
    """Several folders import this fixture, so the one cluster of a process is kept with pytest's own state."""
    if not (binaries := find_binaries()):
        if os.environ.get("TUNEWRIGHT_REQUIRE_POSTGRES") == "1":
            pytest.fail("TUNEWRIGHT_REQUIRE_POSTGRES is set, but PostgreSQL's initdb was not found.")
        pytest.skip("PostgreSQL is not installed.")
    if _CLUSTER not in request.config.stash:
        cluster = request.config.stash[_CLUSTER] = Cluster(binaries, "fsync=off")
        request.config.add_cleanup(cluster.__exit__)
    return request.config.stash[_CLUSTER]


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """The name of a database that has no tables yet."""
    if request.param == "sqlite":
        return str(tmp_path / "tuning.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(db):
    with open_database(db) as opened:
        yield opened
