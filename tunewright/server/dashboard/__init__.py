"""The dashboard: static files, whose scripts ask the public REST routes for all that they show."""

from __future__ import annotations

from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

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


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        response.headers["Content-Type"] = f"{_MEDIA_TYPES.get(Path(path).suffix, 'text/plain')}; charset=utf-8"
        return response


def install(app: FastAPI) -> None:
    """Serve the page at `/`. Its views are told apart after the `#`, so no other path is taken for one."""
    assets = _Assets(directory=ASSETS)

    async def page(request: Request) -> Response:
        return await assets.get_response("index.html", request.scope)

    app.add_route("/", page, include_in_schema=False)
    app.mount("/dashboard", assets)
