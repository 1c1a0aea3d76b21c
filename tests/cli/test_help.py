import itertools
import shlex
import subprocess
import sys

import pytest
import typer

from tunewright.cli.commands import app

ROOT = typer.main.get_command(app)


def paths_below(command, *path):
    yield path
    for name, child in getattr(command, "commands", {}).items():
        yield from paths_below(child, *path, name)


@pytest.mark.parametrize("path", list(paths_below(ROOT)), ids=" ".join)
def test_every_help_has_examples_that_parse(run, path):
    status, output, _ = run(*path, "--help")
    examples = [shlex.split(line) for line in output.splitlines() if line.startswith("    tunewright ")]
    assert status == 0
    assert examples
    for _, *words in examples:
        assert tuple(words[: len(path)]) == path
        command = ROOT
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, list(itertools.takewhile(lambda word: word != ">", words)))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tunewright", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "llvmlite", "sqlalchemy", "onnx", "pydantic", "httpx", "fastapi", "rich", "torch"}
