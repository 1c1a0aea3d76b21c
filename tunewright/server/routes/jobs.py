"""Submitting, steering and following jobs."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field, ValidationError
from sqlalchemy import Connection
from starlette.requests import ClientDisconnect

from tunewright.database import DatabaseError, job_queries, jobs
from tunewright.errors import TunewrightError
from tunewright.protocol import (
    ENDED_STATES,
    BudgetRequest,
    Caller,
    Curve,
    Job,
    JobOptions,
    JobRequest,
    JobSummary,
    Page,
    State,
)
from tunewright.protocol.common import MAX_SECONDS, MAX_TRIALS, MAX_WORKLOADS
from tunewright.server import submission
from tunewright.server.access import READER, Submitter
from tunewright.server.chores import run_chore
from tunewright.server.context import Context, Service
from tunewright.server.routes.parameters import Cursor, Id, Limit, Points, TargetKey, Words

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A request that is sent again under one key makes no second job."),
]

_EVENT_SECONDS = 0.2
_KEEP_ALIVE_SECONDS = 10
_JOB_AS_TEXT = {
    "type": "string",
    "contentMediaType": "application/json",
    "contentSchema": {"$ref": "#/components/schemas/Job"},
}
_EVENT = {"type": "object", "properties": {"event": {"enum": ["progress", "end"]}, "data": _JOB_AS_TEXT}}


class UploadOptions(JobOptions):
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS, examples=[64])
    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS)
    dim: list[Annotated[str, Field(pattern=r"^[^=]{1,200}= *[0-9]{1,18} *$")]] = Field([], max_length=64)
    """Binds a symbolic size, such as `batch=1`."""


@router.post("", status_code=201, response_model=Job)
def submit_job(
    service: Service, caller: Submitter, job: JobRequest, response: Response, idempotency_key: IdempotencyKey = None
) -> Any:
    """Queue a job of operators or programs."""
    created = submission.submit(service, job, caller, idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{created['id']}"
    return created


_ONNX_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


@router.post("/onnx", status_code=201, response_model=Job, openapi_extra={"requestBody": _ONNX_BODY})
async def submit_onnx(
    service: Service,
    caller: Submitter,
    options: Annotated[UploadOptions, Query()],
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Any:
    """Queue a job for the ONNX file that is the body. The file is not kept, and may refer to no other."""
    if options.trials is None and options.seconds is None:
        raise TunewrightError("Give a budget in the query: trials, seconds or both.")
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "Send the file as the body itself, as `curl --data-binary @model.onnx` does.")
    dims = {name.strip(): int(size) for name, size in (binding.split("=") for binding in options.dim)}
    try:
        with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
            workloads = await run_in_threadpool(run_chore, "workloads", path=file.name, dims=dims)
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut short.") from None
    except OSError as error:
        raise HTTPException(503, f"The server cannot hold the upload: {error.strerror}.") from None
    if not 1 <= len(workloads) <= MAX_WORKLOADS:
        raise TunewrightError(f"The model has {len(workloads)} kernels to tune; a job takes 1 to {MAX_WORKLOADS}.")
    fields = options.model_dump(include=set(JobOptions.model_fields)) | {"name": options.name or "model.onnx"}
    budget = BudgetRequest(trials=options.trials, seconds=options.seconds)
    try:
        job = await run_in_threadpool(JobRequest.model_validate, fields | {"workloads": workloads, "budget": budget})
    except ValidationError as error:
        raise TunewrightError(f"The model is beyond a limit: {error.errors()[0]['msg']}.") from None
    return await run_in_threadpool(submit_job, service, caller, job, response, idempotency_key)


@router.get("", response_model=Page[JobSummary], dependencies=[READER])
def list_jobs(
    service: Service,
    state: State | None = None,
    target: TargetKey = None,
    words: Words = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Any:
    """Newest first, local runs included."""
    with service.database.read() as connection:
        return job_queries.list_jobs(connection, cursor, limit, state, target, words)


@router.get("/{id}", dependencies=[READER])
def get_job(service: Service, id: Id) -> Job:
    with service.database.read() as connection:
        return Job.model_validate(job_queries.job(connection, id))


@router.get("/{id}/curve", response_model=Curve, dependencies=[READER])
def get_curve(service: Service, id: Id, points: Points = 500) -> Any:
    with service.database.read() as connection:
        return job_queries.curve(connection, id, points)


@router.get(
    "/{id}/events",
    dependencies=[READER],
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {"schema": _EVENT}}}},
)
def follow_job(service: Service, id: Id, request: Request) -> StreamingResponse:
    """Server-sent events whose data is the job: `progress` whenever it changes, and `end` once it has ended."""
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(service, get_job(service, id), request), 200, headers, "text/event-stream")


async def _events(service: Context, job: Job, request: Request) -> AsyncIterator[str]:
    sent, sent_at = None, 0.0
    while job.state not in ENDED_STATES:
        if job != sent or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
            yield ": still here\n\n" if job == sent else f"event: progress\ndata: {job.model_dump_json()}\n\n"
            sent, sent_at = job, time.monotonic()
        await asyncio.sleep(_EVENT_SECONDS)
        if service.closing.is_set():
            return
        try:
            await run_in_threadpool(request.app.state.doorkeeper.admit, request.headers, False)
            job = await run_in_threadpool(get_job, service, job.id)
        except (DatabaseError, HTTPException):
            # The client connects again, and is then told what is wrong.
            return
    yield f"event: end\ndata: {job.model_dump_json()}\n\n"


@router.post("/{id}/cancel", response_model=Job)
def cancel_job(service: Service, caller: Submitter, id: Id) -> Any:
    """End a job. What it has measured is kept."""
    return _steer(service, caller, id, jobs.cancel)


@router.post("/{id}/pause", response_model=Job)
def pause_job(service: Service, caller: Submitter, id: Id) -> Any:
    return _steer(service, caller, id, jobs.pause)


@router.post("/{id}/resume", response_model=Job)
def resume_job(service: Service, caller: Submitter, id: Id) -> Any:
    return _steer(service, caller, id, jobs.resume)


@router.post("/{id}/extend", response_model=Job)
def extend_job(service: Service, caller: Submitter, id: Id, more: BudgetRequest) -> Any:
    """Add to a job's budget. A job that has ended is queued again, for as much as is added."""

    def extend(connection: Connection, job_id: int) -> None:
        if jobs.lock(connection, job_id).state in ENDED_STATES:
            submission.check_room(connection, service.settings.max_jobs)
        jobs.extend(connection, job_id, more.trials, more.seconds)

    return _steer(service, caller, id, extend)


def _steer(service: Context, caller: Caller, job_id: int, action: Callable[[Connection, int], None]) -> Any:
    with service.database.write() as connection:
        if jobs.lock(connection, job_id).submitted_by != caller.name and caller.role != "admin":
            raise HTTPException(403, f"Job {job_id} is someone else's. Only they or an admin may change it.")
        action(connection, job_id)
        return job_queries.job(connection, job_id)
