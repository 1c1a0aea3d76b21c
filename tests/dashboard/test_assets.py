"""How the dashboard's files are served. These need no browser."""

import re

from tunewright.server.dashboard import ASSETS


def test_every_file_is_served_with_its_type_under_a_strict_policy(small_api):
    kinds = {"/": "text/html", "/dashboard/main.js": "text/javascript", "/dashboard/styles/base.css": "text/css"}
    for path, kind in (kinds | {"/dashboard/icon.svg": "image/svg+xml"}).items():
        answer = small_api.get(path).raise_for_status()
        assert answer.headers["content-type"].startswith(kind)
        policy = dict(part.split(" ", 1) for part in answer.headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}


def test_an_unchanged_file_is_not_sent_again(small_api):
    first = small_api.get("/dashboard/main.js")
    assert first.headers["cache-control"] == "no-cache"
    assert small_api.get("/dashboard/main.js", headers={"If-None-Match": first.headers["etag"]}).status_code == 304


def test_other_paths_are_left_alone(small_api):
    for path in ("/nowhere", "/dashboard/nowhere.js", "/dashboard/pages/", "/dashboard/%2e%2e/__init__.py"):
        answer = small_api.get(path)
        assert (answer.status_code, answer.headers["content-type"]) == (404, "application/problem+json")
    assert "content-security-policy" not in small_api.get("/docs").raise_for_status().headers
    assert "/" not in small_api.json("/openapi.json")["paths"]


def test_the_modules_are_all_used_and_import_only_each_other():
    found, pending = set(), [ASSETS / "main.js"]
    while pending:
        if (module := pending.pop().resolve()) not in found:
            found.add(module)
            pending += [module.parent / name for name in re.findall(r'\bfrom ?"(\S+?\.js)"', module.read_text())]
    assert found == set(ASSETS.resolve().rglob("*.js"))


def test_each_library_has_its_licence():
    libraries = [folder for folder in (ASSETS / "vendor").iterdir() if folder.is_dir()]
    assert libraries
    assert all("Copyright" in (folder / "LICENSE").read_text() for folder in libraries)
