"""Submitting, listing and steering jobs."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection

from tunewright.database import job_queries, jobs
from tunewright.protocol import ENDED_STATES, BudgetRequest, Caller, Curve, Job, JobRequest, JobSummary, Page, State
from tunewright.server import submission
from tunewright.server.access import READER, Submitter
from tunewright.server.context import Context, Service
from tunewright.server.routes.parameters import Cursor, Id, IdempotencyKey, Limit, Points, TargetKey, Words

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.post("", status_code=201, response_model=Job)
def submit_job(
    service: Service, caller: Submitter, job: JobRequest, response: Response, idempotency_key: IdempotencyKey = None
) -> Any:
    """Queue a job of operators or programs."""
    created = submission.submit(service, job, caller, idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{created['id']}"
    return created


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
