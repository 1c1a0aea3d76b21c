"""Every example in the docs runs, unless it is marked or `NOT_RUN` lists it."""

import subprocess

import pytest

from tests.docs.pages import PAGES, Example, commands, examples
from tests.docs.reader import Reader, commands_to_run
from tests.server.harness import Fleet


@pytest.fixture
def reader(tmp_path, request, monkeypatch):
    with Fleet(tmp_path, tmp_path / "tuning.db") as fleet:
        yield Reader(fleet, request, monkeypatch)


def has_something_to_run(page):
    return any(each.language == "python" or commands_to_run(each) for each in examples(page.read_text("utf-8")))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_something_to_run, PAGES)), ids=lambda page: page.name)
def test_a_page_can_be_followed(page, reader):
    for example in examples(page.read_text("utf-8")):
        reader.follow(example, str(page))


@pytest.mark.parametrize(
    ("language", "code", "failure"),
    [
        ("sh", "tunewright operators --absent", AssertionError),
        ("sh", "echo fine\nfalse | cat", subprocess.CalledProcessError),
        ("python", "import tunewright as tw\ntw.load('absent.onnx')", Exception),
    ],
)
def test_a_broken_example_is_noticed(language, code, failure, reader):
    with pytest.raises(failure, match=r"absent|false"):
        reader.follow(Example(language, code, 1), "page.md")


def test_examples_are_found_and_cut_into_commands():
    text = (
        "```\n# note\na \\\n b  # it's\necho '1\n2'\n```\n\n<!-- not run: why -->\n```sh\nc\n```\n\n```python\nd\n```\n"
    )
    shell, python = examples(text)
    assert (shell.language, commands(shell.code)) == ("sh", ["a   b  # it's", "echo '1\n2'"])
    assert python == Example("python", "d\n", 15)
