"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "targets",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("description", sa.JSON(), nullable=False),
        sa.Column("peak_gflops", sa.Double(), nullable=True),
        sa.Column("bandwidth_gbs", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "workloads",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("operator", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("flops", sa.Double(), nullable=False),
        sa.Column("bytes", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("program", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("is_local", sa.Boolean(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("target_id", ID, nullable=True),
        sa.Column("threads", sa.Integer(), nullable=True),
        sa.Column("codegen_version", sa.Integer(), nullable=False),
        sa.Column("budget_trials", sa.BigInteger(), nullable=True),
        sa.Column("budget_seconds", sa.Double(), nullable=True),
        sa.Column("seed", sa.BigInteger(), nullable=True),
        sa.Column("submitted_by", sa.Text(), nullable=True),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=True),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("failed_trials", sa.BigInteger(), nullable=False),
        sa.Column("default_latency_us", sa.Double(), nullable=True),
        sa.Column("best_latency_us", sa.Double(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("search_seconds", sa.Double(), nullable=False),
        sa.Column("build_seconds", sa.Double(), nullable=False),
        sa.Column("run_seconds", sa.Double(), nullable=False),
        sa.Column("share_seconds", sa.Double(), nullable=False),
        sa.Column("searcher", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("losses", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("idempotency_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_state", "jobs", ["state", "id"])
    op.create_table(
        "summaries",
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("target_id", ID, nullable=False),
        sa.Column("codegen_version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("failed_trials", sa.BigInteger(), nullable=False),
        sa.Column("default_record_id", ID, nullable=True),
        sa.Column("default_latency_us", sa.Double(), nullable=True),
        sa.Column("best_record_id", ID, nullable=True),
        sa.Column("best_latency_us", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"]),
        sa.PrimaryKeyConstraint("workload_id", "target_id", "codegen_version"),
    )
    op.create_index("summaries_by_target", "summaries", ["target_id", "workload_id"])
    op.create_table(
        "workers",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("target_id", ID, nullable=False),
        sa.Column("codegen_version", sa.Integer(), nullable=False),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.Column("cores", sa.Integer(), nullable=False),
        sa.Column("threads", sa.Integer(), nullable=False),
        sa.Column("peak_gflops", sa.Double(), nullable=True),
        sa.Column("bandwidth_gbs", sa.Double(), nullable=True),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("trials_per_second", sa.Double(), nullable=True),
        sa.Column("noise", sa.Double(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batches",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        sa.Column("worker_id", ID, nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("losses", sa.Integer(), nullable=False),
        sa.Column("leased_at", sa.Double(), nullable=True),
        sa.Column("candidates", sa.LargeBinary(), nullable=True),
        sa.Column("measurements", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"]),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("batches_by_job", "batches", ["done", "job_id", "id"])
    op.create_table(
        "curve_points",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("latency_us", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("curve_points_by_job", "curve_points", ["job_id", "id"])
    op.create_table(
        "records",
        sa.Column("id", ID, nullable=False),
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("target_id", ID, nullable=False),
        sa.Column("codegen_version", sa.Integer(), nullable=False),
        sa.Column("trace_key", sa.Text(), nullable=False),
        sa.Column("job_id", ID, nullable=True),
        sa.Column("job_seconds", sa.Double(), nullable=True),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("latency_us", sa.Double(), nullable=True),
        sa.Column("noise", sa.Double(), nullable=False),
        sa.Column("confirmed", sa.Boolean(), nullable=False),
        sa.Column("is_default", sa.Boolean(), nullable=False),
        sa.Column("predicted", sa.Double(), nullable=True),
        sa.Column("build_seconds", sa.Double(), nullable=False),
        sa.Column("run_seconds", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("trace", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"]),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "records_by_failure",
        "records",
        ["status", "id", "workload_id", "target_id", "job_id"],
        sqlite_where=sa.text("latency_us IS NULL"),
        postgresql_where=sa.text("latency_us IS NULL"),
    )
    op.create_index("records_by_job", "records", ["job_id", "id"])
    op.create_index(
        "records_by_rank",
        "records",
        ["workload_id", "target_id", "codegen_version", "confirmed", "latency_us", "id"],
        sqlite_where=sa.text("latency_us IS NOT NULL"),
        postgresql_where=sa.text("latency_us IS NOT NULL"),
    )
    op.create_index("records_by_target", "records", ["target_id", "id"])
    op.create_index("records_by_workload", "records", ["workload_id", "target_id", "id"])
    op.create_index(
        "records_once", "records", ["workload_id", "target_id", "codegen_version", "trace_key"], unique=True
    )
    op.create_table(
        "tasks",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("layers", sa.JSON(), nullable=False),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("failed_trials", sa.BigInteger(), nullable=False),
        sa.Column("default_latency_us", sa.Double(), nullable=True),
        sa.Column("best_latency_us", sa.Double(), nullable=True),
        sa.Column("best_record_id", ID, nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"]),
        sa.PrimaryKeyConstraint("job_id", "workload_id"),
    )
