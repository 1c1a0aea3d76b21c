"""The dashboard: static files, whose scripts ask the public REST routes for all that they show."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path, PurePosixPath

from fastapi import FastAPI, HTTPException, Request, Response

ASSETS = Path(__file__).with_name("static")

POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self'",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        # No script can turn a string into markup, but for the template library with its own literals.
        "require-trusted-types-for 'script'",
        "trusted-types lit-html",
    )
)
# With no-cache the browser asks whether a file has changed, so it never mixes the modules of two releases.
_HEADERS = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer", "Cache-Control": "no-cache"}
# The system's own table of types may be wrong, and a browser refuses a module of the wrong type.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PAGE = "index.html"


def install(app: FastAPI) -> None:
    """Serve the page at `/`. Its views are told apart after the `#`, so no other path is taken for one."""
    for path in ("/", "/dashboard/{name:path}"):
        app.add_route(path, _serve, include_in_schema=False)


@functools.cache
def _files() -> dict[str, bytes]:
    """A first visit asks for dozens of small files, so they are held in memory."""
    paths = sorted(path for path in ASSETS.rglob("*") if path.is_file())
    files = {path.relative_to(ASSETS).as_posix(): path.read_bytes() for path in paths}
    # The browser would otherwise learn of each module only from the one that imports it.
    links = "".join(f'<link rel="modulepreload" href="dashboard/{name}" />' for name in files if name.endswith(".js"))
    files[_PAGE] = files[_PAGE].replace(b"</head>", f"{links}</head>".encode())
    return files


async def _serve(request: Request) -> Response:
    name = request.path_params.get("name", _PAGE)
    if (content := _files().get(name)) is None:
        raise HTTPException(404, "The dashboard has no such file.")
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(content, 200, headers, _MEDIA_TYPES.get(PurePosixPath(name).suffix, "text/plain"))
