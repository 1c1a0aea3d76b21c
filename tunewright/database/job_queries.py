"""What people ask about jobs and workers. Answers are plain values, named as the REST messages name them."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Connection, exists, func, select

from tunewright.database.connection import NotFoundError
from tunewright.database.jobs import ABANDONED, ACTIVE_STATES, STATE
from tunewright.database.paging import Page, contains, paged, spread
from tunewright.database.schema import NOW, AnyRow, curve_points, jobs, targets, tasks, workers, workloads
from tunewright.database.workers import CAN_SERVE, IS_ALIVE, SERVES_JOB

_JOBS = select(
    jobs,
    STATE.label("shown_state"),
    targets.c.key.label("target"),
    targets.c.peak_gflops,
    exists().where(SERVES_JOB).label("is_served"),
    select(func.count()).where(tasks.c.job_id == jobs.c.id).scalar_subquery().label("task_count"),
).outerjoin_from(jobs, targets)

_TASKS = select(
    tasks,
    tasks.c.best_record_id.label("best_record"),
    workloads.c.key.label("workload"),
    workloads.c.signature,
    workloads.c.flops,
    workloads.c.bytes,
).join_from(tasks, workloads)


def job(connection: Connection, job_id: int) -> dict[str, Any]:
    if (row := connection.execute(_JOBS.where(jobs.c.id == job_id)).first()) is None:
        raise NotFoundError(f"There is no job {job_id}.")
    rows = connection.execute(_TASKS.where(tasks.c.job_id == job_id).order_by(tasks.c.position))
    return _describe(row) | {"tasks": [task._asdict() for task in rows]}


def list_jobs(
    connection: Connection, cursor: str | None, limit: int, state: str | None, target: str | None, text: str | None
) -> Page:
    query = _JOBS
    if state:
        query = query.where(jobs.c.state.in_((state, "running")), STATE.in_([state]))
    if target:
        query = query.where(targets.c.key == target)
    for word in (text or "").split():
        query = query.where(contains(jobs.c.name, word))
    return paged(connection, query, jobs.c.id, cursor, limit, _describe)


def by_idempotency_key(connection: Connection, key: str) -> AnyRow | None:
    return connection.execute(select(jobs.c.id, jobs.c.request_digest).where(jobs.c.idempotency_key == key)).first()


def count_active(connection: Connection) -> int:
    query = select(func.count()).where(jobs.c.state.in_(ACTIVE_STATES), ~jobs.c.is_local)
    return int(connection.execute(query).scalar_one())


def count_by_state(connection: Connection) -> dict[str, int]:
    states = select(STATE.label("state")).subquery()
    return {row[0]: row[1] for row in connection.execute(select(states.c.state, func.count()).group_by("state"))}


def count_live_workers(connection: Connection) -> dict[str, int]:
    query = select(targets.c.key, func.count()).join_from(workers, targets).where(IS_ALIVE).group_by(targets.c.key)
    return {row[0]: row[1] for row in connection.execute(query)}


def curve(connection: Connection, job_id: int, points: int) -> dict[str, Any]:
    if (row := connection.execute(select(jobs).where(jobs.c.id == job_id)).first()) is None:
        raise NotFoundError(f"There is no job {job_id}.")
    query = select(curve_points.c.seconds, curve_points.c.trials, curve_points.c.latency_us)
    steps = connection.execute(query.where(curve_points.c.job_id == job_id).order_by(curve_points.c.id)).all()
    shown = [steps[position]._asdict() for position in spread(len(steps), points - 1)]
    if shown and row.best_latency_us is not None:
        shown.append({"seconds": row.seconds, "trials": row.trials, "latency_us": row.best_latency_us})
    return {"default_latency_us": row.default_latency_us, "points": shown}


def list_workers(
    connection: Connection, cursor: str | None, limit: int, target: str | None, alive: bool | None
) -> Page:
    silence = (NOW - workers.c.seen_at).label("seconds_since_seen")
    query = select(workers, targets.c.key.label("target"), targets.c.description, IS_ALIVE.label("alive"), silence)
    query = query.join_from(workers, targets)
    if target:
        query = query.where(targets.c.key == target)
    if alive is not None:
        query = query.where(IS_ALIVE if alive else ~IS_ALIVE)
    return paged(
        connection,
        query,
        workers.c.id,
        cursor,
        limit,
        lambda row: row._asdict() | {"id": row.key, "cpu": row.description["cpu"]},
    )


def list_targets(connection: Connection, cursor: str | None, limit: int, text: str | None = None) -> Page:
    crew = select(func.count()).where(CAN_SERVE, workers.c.target_id == targets.c.id).scalar_subquery()
    query = select(targets, crew.label("live_workers")).where(
        *(contains(targets.c.key, w) for w in (text or "").split())
    )
    return paged(connection, query, targets.c.id, cursor, limit, lambda row: row._asdict() | row.description)


def _describe(row: AnyRow) -> dict[str, Any]:
    state = row.shown_state
    shares = [
        spent / budget
        for spent, budget in ((row.trials, row.budget_trials), (row.seconds, row.budget_seconds))
        if budget
    ]
    progress = 1.0 if state == "finished" else min(1.0, max(shares, default=0.0))
    waiting = None
    if state in ("queued", "running") and not row.is_local:
        if not row.is_served and row.target:
            waiting = f"No live worker has the target {row.target}. Start `tunewright worker` on such a machine."
        elif not row.is_served:
            option = f" --threads {row.threads}" if row.threads else ""
            waiting = f"No live worker can serve this job. Start one with `tunewright worker{option}`."
        elif state == "queued":
            waiting = "Waiting for a server to begin its search."
    return row._asdict() | {
        "state": state,
        "message": row.message if state == row.state else ABANDONED,
        "local": row.is_local,
        "budget": {"trials": row.budget_trials, "seconds": row.budget_seconds},
        "progress": progress,
        "seconds_left": row.seconds * (1 - progress) / progress if progress and state in ACTIVE_STATES else None,
        "waiting": waiting,
    }
