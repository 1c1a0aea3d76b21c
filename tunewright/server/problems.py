"""Every error as an RFC 9457 problem document."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tunewright.database import ConflictError, DatabaseError, NotFoundError
from tunewright.errors import TunewrightError
from tunewright.protocol import Problem
from tunewright.protocol.common import MAX_NESTING, sendable

MEDIA_TYPE = "application/problem+json"
_MAX_DETAIL = 4000

_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused. `detail` names the cause.", "content": _CONTENT},
    503: {"description": "The database is away. Try again.", "content": _CONTENT},
}

log = logging.getLogger(__name__)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    document["detail"] = sendable(detail, _MAX_DETAIL)
    return Response(json.dumps(document), status, headers, MEDIA_TYPE)


def problem_for(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, RecursionError):
            return problem(422, f"The body is nested more than {MAX_NESTING} deep.")
        return problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return problem(422, " ".join(map(_explain, error.errors()[:5])))
    if isinstance(error, DatabaseError):
        # The cause names the database's host and user, which is for the operator alone.
        log.error("The database failed.", extra={"cause": str(error)})
        return problem(503, "The server cannot use its database just now. Try again.", {"Retry-After": "1"})
    if isinstance(error, TunewrightError):
        return problem({NotFoundError: 404, ConflictError: 409}.get(type(error), 422), str(error))
    return problem(500, "The server failed. Its log has the cause.")


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return problem_for(error)

    for kind in (HTTPException, RequestValidationError, TunewrightError, Exception):
        app.add_exception_handler(kind, handle)


def _explain(error: Mapping[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}."
    place = ".".join(str(part)[:100] for part in error["loc"][1:] or error["loc"])
    return f"{place}: {error['msg'].removeprefix('Value error, ')}."
