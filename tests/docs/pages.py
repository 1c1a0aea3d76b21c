"""The README and the pages under docs/, taken apart."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"(^<!-- not run: .+ -->\s*)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    line: int


def examples(text):
    """Each fenced block, but for one after `<!-- not run: REASON -->`. One that names no language is shell."""
    return [
        Example("sh" if found[2] in ("", "bash") else found[2], found[3], text.count("\n", 0, found.start(3)) + 1)
        for found in _FENCE.finditer(text)
        if not found[1]
    ]


def commands(script):
    """The commands of a shell example. One goes on after a backslash, and while a quote is open."""
    found, pending = [], ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:
            continue
        found += [pending.strip()] if words else []
        pending = ""
    assert not pending, f"A quote is never closed: {pending}"
    return found


def prose(text):
    return _FENCE.sub("", text)


def code_spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def anchors(text):
    headings = re.findall(r"^#+ (.*)$", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
