"""Real servers and workers, killed and frozen in the middle of a job."""

import re
import signal
import time

import httpx
import psutil
import pytest
from sqlalchemy import select

from tests.database.postgres import free_port
from tests.server.harness import Fleet, eventually
from tunewright.database import open_database, schema

pytestmark = pytest.mark.slow

TRIALS = 48


class Witness:
    """Follows a job, and notes every record that a server has shown, as none of them may be lost."""

    def __init__(self, api):
        self.job = api.submit(48, budget={"trials": TRIALS})
        self.seen = {}

    def look(self, api):
        self.seen |= {record["id"]: record["created_at"] for record in api.items("/v1/records", limit=1000)}
        return api.job(self.job)

    def wait_for_more(self, api):
        before = self.look(api)["trials"]
        job = eventually(lambda: (job := self.look(api))["trials"] > before and job)
        assert job["trials"] < TRIALS

    def check_the_end(self, api):
        job = eventually(lambda: (job := api.job(self.job))["state"] not in ("queued", "running") and job)
        records = api.items("/v1/records", job=job["id"], limit=1000)
        traces = {api.json(f"/v1/records/{record['id']}")["trace_text"] for record in records}
        assert (job["state"], job["trials"], job["failed_trials"]) == ("finished", TRIALS, 0), job
        assert len(records) == len(traces) == sum(worker["trials"] for worker in api.items("/v1/workers")) == TRIALS
        assert self.seen.items() <= {record["id"]: record["created_at"] for record in records}.items()
        return records


def freeze_in_a_batch(database, worker):
    """Stop a worker at a moment when it holds a lease."""

    def holds_one():
        worker.send_signal(signal.SIGSTOP)
        if is_held():
            # A report that was already on its way must be given time to land.
            time.sleep(0.7)
            if is_held():
                return True
        worker.send_signal(signal.SIGCONT)
        return False

    def is_held():
        batches = schema.batches.c
        with database.read() as connection:
            return connection.scalar(select(batches.id).where(~batches.done, batches.expires_at > schema.NOW))

    eventually(holds_one)


def kill(process):
    """SIGKILL, after which none of its children may stay."""
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(is_gone, children)))


def check_resumed(server, witness_count, records):
    """The new search began with every stored trial, and its cost model ranked candidates from the first batch on."""
    begun = server.events("A search has begun.")[0]
    assert begun["known_trials"] >= witness_count
    later = sorted(records, key=lambda record: record["id"])[begun["known_trials"] :]
    assert any(record["predicted"] is not None for record in later[:8])


def test_killing_a_worker_and_then_the_server(tmp_path, db, database):
    port = free_port()
    with Fleet(tmp_path, db, lease_seconds=3) as fleet:
        server = fleet.server(port=port)
        worker, witness = fleet.worker(server), Witness(server.api)
        witness.wait_for_more(server.api)
        freeze_in_a_batch(database, worker)
        kill(worker)
        fleet.worker(server)
        eventually(lambda: witness.look(server.api)["trials"] > 16)
        kill(server)
        known = len(witness.seen)
        server = fleet.server(port=port)
        check_resumed(server, known, witness.check_the_end(server.api))


def test_a_frozen_worker_reports_too_late(tmp_path, db, database):
    with Fleet(tmp_path, db, lease_seconds=3) as fleet:
        server = fleet.server()
        worker, witness = fleet.worker(server, "--name", "frozen"), Witness(server.api)
        witness.wait_for_more(server.api)
        freeze_in_a_batch(database, worker)
        fleet.worker(server)
        records = witness.check_the_end(server.api)
        worker.send_signal(signal.SIGCONT)
        worker.wait_for("The server no longer wants this batch.")
        assert witness.check_the_end(server.api) == records
        eventually(lambda: len(server.api.items("/v1/workers", alive=True)) == 2)


def test_restarting_postgresql(tmp_path, postgres):
    with Fleet(tmp_path, postgres.new_database(), lease_seconds=3) as fleet:
        server = fleet.server(workers=1)
        witness = Witness(server.api)
        eventually(lambda: witness.look(server.api)["trials"] > 16)
        postgres.crash()
        try:
            assert server.api.get("/healthz").status_code == server.api.get("/v1/jobs").status_code == 503
            server.wait_for("The database failed. Trying again.")
        finally:
            postgres.start()
        witness.check_the_end(server.api)
        assert server.events("A search has begun.")[-1]["known_trials"] >= len(witness.seen)
        assert not server.events("A child process has ended.")


def test_two_servers_start_together_and_the_searching_one_is_killed(tmp_path, db):
    with Fleet(tmp_path, db, lease_seconds=3) as fleet:
        servers = [fleet.connect(server) for server in [fleet.start_server(), fleet.start_server()]]
        for server in servers:
            fleet.worker(server)
        witness = Witness(servers[0].api)
        eventually(lambda: witness.look(servers[1].api)["trials"] > 16)
        survivor, doomed = sorted(servers, key=lambda server: len(server.events("A search has begun.")))
        # Its search process goes first, as in a power cut, and so cannot hand back its lease.
        doomed.send_signal(signal.SIGSTOP)
        for child in psutil.Process(doomed.pid).children():
            child.kill()
        kill(doomed)
        with pytest.raises(httpx.TransportError):
            doomed.api.get("/healthz")
        check_resumed(survivor, len(witness.seen), witness.check_the_end(survivor.api))


def test_sigterm_hands_back_the_lease(tmp_path):
    db = tmp_path / "tuning.db"
    with Fleet(tmp_path, db, lease_seconds=3600) as fleet, open_database(db) as database:
        server = fleet.server()
        worker, witness = fleet.worker(server), Witness(server.api)
        witness.wait_for_more(server.api)
        freeze_in_a_batch(database, worker)
        worker.terminate()
        worker.send_signal(signal.SIGCONT)
        assert worker.wait(60) == 0
        assert "No live worker" in server.api.job(witness.job)["waiting"]
        fleet.worker(server)
        witness.check_the_end(server.api)
        assert re.search(rf"^tunewright_trials_stored_total {TRIALS}.0$", server.api.get("/metrics").text, re.MULTILINE)
