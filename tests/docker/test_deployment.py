"""The files under docker/, checked without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.database.postgres import free_port
from tests.server.harness import Api, Fleet, eventually

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def instructions(stage, kind):
    """The arguments of each instruction of one kind in a stage of the Dockerfile."""
    stages = re.split(r"^FROM .* AS (\S+)$", (DOCKER / "Dockerfile").read_text(), flags=re.MULTILINE)
    return re.findall(rf"^{kind} (.*)$", stages[stages.index(stage) + 1], re.MULTILINE)


def test_compose_accepts_the_file():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            subprocess.run([*command, "--file", DOCKER / "compose.yaml", "config", "--quiet"], check=True)
            return
    pytest.skip("Docker Compose is not installed.")


@pytest.mark.slow
def test_the_manifests_are_valid_and_ask_for_whole_cores():
    import kubernetes_validate

    names = yaml.safe_load((DOCKER / "kubernetes/kustomization.yaml").read_text())["resources"]
    documents = [each for name in names for each in yaml.safe_load_all((DOCKER / "kubernetes" / name).read_text())]
    for document in documents:
        kubernetes_validate.validate(document, "1.34", strict=True)
    pods = [each["spec"]["template"]["spec"] for each in documents if each["kind"] == "Deployment"]
    server, worker = (pod["containers"][0] for pod in pods)
    assert server["args"] == json.loads(instructions("server", "CMD")[0])
    assert worker["resources"]["requests"] == worker["resources"]["limits"]
    assert worker["args"][-2:] == ["--threads", worker["resources"]["limits"]["cpu"]]


@pytest.mark.slow
def test_the_images_steps_and_the_compose_files_commands_tune_a_job(tmp_path, postgres):
    """Each image is a virtual environment here. Only paths and addresses differ from the files."""
    port, source = free_port(), tmp_path / "source"
    source.mkdir()
    for line in instructions("source", "COPY"):
        for name in line.split()[:-1]:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
    clean["PIP_COMPILE"] = "0"
    clean["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{clean['PATH']}"
    installs = [
        subprocess.Popen(step.replace("/opt/tunewright", f"'{tmp_path / image}'"), shell=True, cwd=source, env=clean)
        for image in ("server", "worker")
        for step in instructions(f"{image}-install", "RUN")
    ]
    assert [install.wait() for install in installs] == [0, 0]
    on_worker = {path.name for path in (tmp_path / "worker").glob("lib/*/site-packages/*")}
    assert "tunewright" in on_worker and not on_worker & {"xgboost", "sqlalchemy", "fastapi"}

    def here(text):
        text = text.replace("/opt/tunewright", str(DOCKER)).replace("/secrets", str(tmp_path / "secrets"))
        return text.replace("0.0.0.0", "127.0.0.1").replace("//server:", "//127.0.0.1:").replace("8000", str(port))

    for mount in SERVICES["secrets"]["volumes"]:
        Path(here(mount.split(":")[1])).mkdir(parents=True)
    tokens = set()
    for _ in range(2):
        subprocess.run(list(map(here, SERVICES["secrets"]["entrypoint"])), check=True, env=clean)
        tokens.add(Path(here("/secrets/admin/token")).read_text().strip())
    (admin_token,) = tokens

    with Fleet(tmp_path, postgres.new_database()) as fleet:
        for image in ("server", "worker"):
            assert instructions(image, "USER") == ["10001"]
            variables = {name: here(value) for name, value in SERVICES[image]["environment"].items()}
            variables |= {"TUNEWRIGHT_DB": fleet.db} if image == "server" else {}
            program = tmp_path / image / "bin" / json.loads(instructions(image, "ENTRYPOINT")[0])[0]
            arguments = map(here, json.loads(instructions(image, "CMD")[0]))
            ready = "The server is listening." if image == "server" else "The worker is ready."
            fleet.start(*arguments, program=[program], **variables).wait_for(ready)
        assert Api(f"http://127.0.0.1:{port}").get("/v1/jobs").status_code == 401
        api = Api(f"http://127.0.0.1:{port}", admin_token)
        job = api.submit(32, budget={"trials": 4})
        eventually(lambda: api.job(job)["state"] == "finished")
        assert (api.job(job)["trials"], api.job(job)["failed_trials"]) == (4, 0)
