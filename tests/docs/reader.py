"""Someone who types in a page's examples from top to bottom, in a folder of stand-ins.

Only three things differ from the page: budgets are short, servers are the test's own, and `tunewright` runs in this
process where the shell has nothing to add.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tunewright as tw
from benchmarks.arm_tools import find_tool
from tests.docs.pages import commands
from tests.docs.stand_ins import write_stand_ins
from tests.server.harness import Api
from tests.tosa.arm import need
from tunewright.cli import main

TRIALS = 4

# Commands that are passed over, by how they begin.
NOT_RUN = {
    r"pip |python3 -m venv |source ": "It sets up an environment, as tests/test_wheel.py does.",
    r"make |pytest |\.ci/run|python3? -m tests\.": "It runs tests.",
    r"python3? (-m )?benchmarks[./]": "It takes minutes, on an idle machine.",
    r"cd docker|docker |kubectl ": "It needs an engine or a cluster. tests/docker checks the files.",
}
# A page is skipped on a machine that lacks one of these.
_OPTIONAL_PROGRAMS = ("cc", "curl", "aarch64-linux-gnu-gcc", "qemu-aarch64")

# Of two values for one option, the later counts.
_ADDED_OPTIONS = {
    "tune": ["--trials", str(TRIALS)],
    "bench": ["--seconds", "0.05"],
    "serve": ["--host", "127.0.0.1", "--port", "0", "--threads", "1"],
    "worker": ["--threads", "1"],
}
_ADDRESS = re.compile(r"https?://[^\s/'\"]+|(?<=--server[ =])[^\s/]+|(?<=server=[\"'])[^\s/'\"]+")


def commands_to_run(example):
    found = commands(example.code) if example.language == "sh" else []
    return [command for command in found if not any(re.match(start, command) for start in NOT_RUN)]


class Reader:
    def __init__(self, fleet, request, monkeypatch):
        self._fleet, self._request, self._monkeypatch = fleet, request, monkeypatch
        self._server = None
        self._variables = {"__name__": "__main__", **write_stand_ins(fleet.folder)}
        tune = tw.tune
        monkeypatch.setattr(tw, "tune", lambda model, **options: tune(model, **options | {"trials": TRIALS}))
        monkeypatch.setenv("TUNEWRIGHT_DB", str(fleet.db))
        monkeypatch.setenv("PWD", str(fleet.folder))
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        monkeypatch.chdir(fleet.folder)

    def follow(self, example, page_name):
        """Other languages than these, such as `text` and `json`, only show something."""
        if example.language == "python":
            self._run_python(example, page_name)
        elif example.language == "c":
            Path("app.c").write_text(example.code)
        else:
            for command in commands_to_run(example):
                print(f"$ {command}")
                self._run_command(self._made_local(command))

    def _run_python(self, example, page_name):
        if "import torch" in example.code:
            self._request.addfinalizer(self._request.getfixturevalue("torch").compiler.reset)
        # Blank lines in front, so that a traceback names the page's own line.
        code = "\n" * (example.line - 1) + self._made_local(example.code)
        exec(compile(code, page_name, "exec"), self._variables)

    def _made_local(self, text):
        # `jobs` has an address by default.
        text = re.sub(r"\btunewright jobs \w+", r"\g<0> --server default", text)
        text = _ADDRESS.sub(lambda _: self._server_url(), text)
        text = re.sub(r"postgresql://[^\s'\"]+", lambda _: self._postgres_url, text)
        return re.sub(r'(?<="trials": )\d+', str(TRIALS), text)

    def _server_url(self):
        if self._server is None:
            self._serve(["serve", *_ADDED_OPTIONS["serve"]])
        return self._server.api.url

    @functools.cached_property
    def _postgres_url(self):
        return self._request.getfixturevalue("postgres").new_database()

    def _run_command(self, command):
        program, *words = shlex.split(command, comments=True)
        if program == "export":
            for name, _, value in (word.partition("=") for word in words):
                self._monkeypatch.setenv(name, os.path.expandvars(value))
        elif program != "tunewright":
            self._run_in_shell(program, command)
        elif words[-2:-1] == [">"]:
            with open(words[-1], "w") as output, contextlib.redirect_stdout(output):
                self._run_tunewright(words[:-2])
        else:
            self._run_tunewright(words)

    def _run_tunewright(self, words):
        words = words + _ADDED_OPTIONS.get(words[0], [])
        if words[0] == "serve":
            self._serve(words)
        elif words[0] == "worker":
            self._fleet.start(*words).wait_for("The worker is ready.")
        else:
            with pytest.raises(SystemExit) as ending:
                main(words)
            assert not ending.value.code, f"tunewright {shlex.join(words)} ended with status {ending.value.code}."

    def _serve(self, words):
        if self._server:
            self._server.terminate()
        self._server = self._fleet.connect(self._fleet.start(*words))
        with Api(self._server.api.url) as api:
            api.get("/").raise_for_status()

    def _run_in_shell(self, program, command):
        if program in _OPTIONAL_PROGRAMS and not shutil.which(program):
            pytest.skip(f"{program} is not installed.")
        if program.startswith("arm/bin/"):
            need(Path(program).name)
            Path(program).parent.mkdir(parents=True, exist_ok=True)
            if not Path(program).exists():
                Path(program).symlink_to(find_tool(Path(program).name))
        if re.search(r"\bcurl\b", command):
            # However an address is written, the connection goes to the test's server. An HTTP error is a failure.
            options = f"--fail-with-body --noproxy '*' --connect-to ::{self._server_url().removeprefix('http://')}"
            command = f'curl() {{ command curl {options} "$@"; }}\n{command}'
        subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", command], stdin=subprocess.DEVNULL, timeout=300, check=True
        )
