"""What the docs name exists, and what is public is named in the docs."""

import re
import tomllib

import pytest
import typer

import tunewright as tw
from tests.docs.pages import PAGES, ROOT, anchors, code_spans, commands, examples, prose
from tunewright.cli.commands import app

TEXTS = {page: page.read_text("utf-8") for page in PAGES}
ALL_TEXT = "\n".join(TEXTS.values())
OPTION = r"(?<![\w-])--[a-z][\w-]*"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def options_of(command, with_subcommands=False):
    names = {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}
    subcommands = getattr(command, "commands", {}).values() if with_subcommands else ()
    return names.union(*(options_of(each, True) for each in subcommands))


def source_of(*folders):
    return "\n".join(path.read_text("utf-8") for folder in folders for path in (ROOT / folder).rglob("*.py"))


@pytest.fixture(scope="module")
def root_command():
    return typer.main.get_command(app)


@pytest.fixture(scope="module")
def scripts():
    return source_of("benchmarks", "tests")


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(TEXTS[page])):
        name, _, anchor = link.partition("#")
        path = (page.parent / name).resolve() if name else page
        assert path.exists(), link
        assert not anchor or anchor in anchors(path.read_text("utf-8")), link


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in TEXTS[PAGES[0]]] == []


@each_page
def test_commands_and_options_exist(page, root_command, scripts):
    """An option that is named alone may be any command's, or that of a benchmark or a fuzzer."""
    known = options_of(root_command, with_subcommands=True)
    for span in code_spans(TEXTS[page]):
        if span.startswith("tunewright "):
            command = root_command
            for word in span.split()[1:]:
                if not (hasattr(command, "commands") and word.isalpha()):
                    break
                assert word in command.commands, span
                command = command.commands[word]
            assert set(re.findall(OPTION, span)) <= options_of(command), span
        elif span.startswith("--"):
            assert all(name in known or f'"{name}"' in scripts for name in re.findall(OPTION, span)), span


@each_page
def test_files_exist(page):
    """Those in the prose, and the scripts of commands that are too slow to run."""
    shell = [line for each in examples(TEXTS[page]) if each.language == "sh" for line in commands(each.code)]
    for text in code_spans(TEXTS[page]) + shell:
        for name in re.findall(r"(?<![\w/.])\w[\w/]*/\w+\.(?:py|ll|yaml)\b", text):
            assert (ROOT / name).exists() or (ROOT / "tunewright" / name).exists(), name


def test_variables_exist(scripts):
    source = source_of("tunewright") + scripts
    assert [
        name for name in re.findall(r"\bTUNEWRIGHT_\w+", ALL_TEXT) if name.removesuffix("_FILE") not in source
    ] == []


def test_the_documented_names_are_the_public_ones():
    assert set(re.findall(r"\btw\.(\w+)", ALL_TEXT)) <= {*tw.__all__, "onnx_backend"}
    assert [name for name in tw.__all__ if not re.search(rf"(`|\btw\.){name}\b", ALL_TEXT)] == []


def test_the_documented_extras_and_wheel_are_the_real_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = TEXTS[ROOT / "docs/installing.md"]
    assert set(re.findall(r"^\| `([a-z]+)` \|", text, re.MULTILINE)) == set(project["optional-dependencies"])
    assert re.findall(r"tunewright-([\d.]+)-", text) == [project["version"]] == [tw.__version__]


def test_the_documented_routes_are_the_real_ones(small_api):
    def route(method, path):
        return method.upper(), re.sub(r"{\w+}", "{}", path)

    paths = small_api.json("/openapi.json")["paths"]
    real = {route(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")}
    documented = {route(*found) for found in re.findall(r"`(GET|POST|PUT|DELETE) (/v1/[^`?\s]+)", ALL_TEXT)}
    assert documented == real
