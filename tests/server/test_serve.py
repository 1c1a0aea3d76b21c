"""`tunewright serve` as people run it."""

import json
import shutil
import socket
import subprocess

import httpx
import numpy as np
import psutil
import pytest

import tunewright as tw
from tests.server.harness import Api, Fleet, eventually
from tunewright.cli import main
from tunewright.server import serve

TOKEN = "an-admin-token-for-tests"
SPEC = "matmul:m=24,n=40,k=16"


def run(capsys, *arguments, status=0):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    printed = capsys.readouterr()
    assert (ending.value.code or 0) == status, printed.err
    return printed.err if status == 2 else printed.out


def test_tuning_and_compiling_through_a_server_with_its_own_worker(tmp_path, capsys, monkeypatch):
    with Fleet(tmp_path, tmp_path / "tuning.db") as fleet:
        server = fleet.server("--threads", 1, workers=1, TUNEWRIGHT_ADMIN_TOKEN=TOKEN)
        remote = ("--server", server.api.url)
        assert "needs a token" in run(capsys, "jobs", "list", *remote, status=2)
        monkeypatch.setenv("TUNEWRIGHT_TOKEN", TOKEN)
        result = json.loads(run(capsys, "tune", SPEC, "--trials", 6, "--json", *remote))
        assert result["trials"] == 6 and 0 < result["best_latency_us"] <= result["default_latency_us"]
        run(capsys, "jobs", "extend", result["job"], "--trials", 2, *remote)
        assert json.loads(run(capsys, "jobs", "watch", result["job"], "--json", *remote))["trials"] == 8

        fast = tw.compile(SPEC, threads=1, server=server.api.url, strict=True)
        a, b = np.random.default_rng(0).random((24, 16), np.float32), np.ones((16, 40), np.float32)
        np.testing.assert_allclose(fast.run(dict(zip(fast.input_names, (a, b), strict=True)))[0], a @ b, rtol=1e-5)

        children = psutil.Process(server.pid).children()
        server.terminate()
        assert server.wait(60) == 0
        assert len(children) == 2 and not any(child.is_running() for child in children)
    log = server.log_path.read_text()
    assert TOKEN not in log and {json.loads(line)["level"] for line in log.splitlines()} == {"info"}


def test_what_cannot_be_served_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(serve, "start_logging", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run(capsys, "serve", "--port", taken.getsockname()[1], status=2)
    anywhere = ("serve", "--port", 0)
    assert "usable cores" in run(capsys, *anywhere, "--threads", 1024, status=2)
    assert "in memory" in run(capsys, *anywhere, "--db", ":memory:", status=2)
    assert "certificate" in run(capsys, *anywhere, "--ssl-certfile", tmp_path / "absent.pem", status=2)
    monkeypatch.setattr(serve, "is_loopback", lambda address: False)
    assert "loopback only" in run(capsys, *anywhere, status=2)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed.")
def test_tls_and_a_search_process_that_dies(tmp_path, capsys, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with Fleet(tmp_path, tmp_path / "tuning.db") as fleet:
        server = fleet.server("--ssl-certfile", certificate, "--ssl-keyfile", key, "--threads", 1, workers=1)
        server.wait_for("The worker is ready.")
        (searcher,) = (child for child in psutil.Process(server.pid).children() if "searcher" in str(child.cmdline()))
        searcher.kill()
        job = server.api.submit(16, budget={"trials": 2})
        eventually(lambda: server.api.job(job)["state"] == "finished")
        with pytest.raises(httpx.TransportError):
            Api(server.api.url.replace("https", "http")).get("/healthz")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "finished" in run(capsys, "jobs", "list", "--server", server.api.url.replace("127.0.0.1", "localhost"))
