"""Submitting an ONNX file: its kernels become the workloads of an ordinary job."""

import tempfile
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, ValidationError
from starlette.requests import ClientDisconnect

from tunewright.errors import TunewrightError
from tunewright.protocol import BudgetRequest, Job, JobOptions, JobRequest
from tunewright.protocol.common import MAX_SECONDS, MAX_TRIALS, MAX_WORKLOADS
from tunewright.server.access import Submitter
from tunewright.server.chores import read_workloads, run_chore
from tunewright.server.context import Service
from tunewright.server.routes.jobs import submit_job
from tunewright.server.routes.parameters import IdempotencyKey

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_ONNX_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


class UploadOptions(JobOptions):
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS, examples=[64])
    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS)
    dim: list[Annotated[str, Field(pattern=r"^[^=]{1,200}= *[0-9]{1,18} *$")]] = Field([], max_length=64)
    """Binds a symbolic size, such as `batch=1`."""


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
            workloads = await run_in_threadpool(run_chore, read_workloads, path=file.name, dims=dims)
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
