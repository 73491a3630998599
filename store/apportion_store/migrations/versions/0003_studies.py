"""Studies."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_studies()
    _index_custody()
    _add_shared_work()
    _add_the_bill()


def _add_studies() -> None:
    op.create_table(
        "studies",
        sa.Column(
            "number",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double()),
        sa.Column("deadline_at", sa.Double()),
        sa.Column("erased_at", sa.Double()),
        sa.Column("staged_at", sa.Double()),
        sa.Column("webhook", sa.Text()),
        sa.Column("error_code", sa.Text()),
        sa.Column("kept", sa.Integer(), server_default="0", nullable=False),
        sa.Column("round", sa.Integer(), server_default="0", nullable=False),
        sa.Column("idempotency", sa.LargeBinary()),
        sa.Column("body_digest", sa.LargeBinary()),
        sa.Column("metadata", sa.LargeBinary()),
    )
    op.create_index("studies_by_id", "studies", ["tenant", "id"])
    _index_where("studies_by_key", "studies", ["idempotency"], "idempotency IS NOT NULL")
    _index_where("studies_unfinished", "studies", ["number"], "finished_at IS NULL")
    op.create_table(
        "findings",
        sa.Column("study_id", sa.Text(), primary_key=True),
        sa.Column("inquiry", sa.LargeBinary()),
        sa.Column("summary", sa.LargeBinary()),
    )
    op.add_column("jobs", sa.Column("study_id", sa.Text()))
    op.add_column("jobs", sa.Column("study_index", sa.Integer()))
    op.add_column("jobs", sa.Column("study_round", sa.Integer()))
    _index_where("jobs_by_study", "jobs", ["tenant", "study_id", "study_round", "id"], "study_id IS NOT NULL")
    op.add_column("line", sa.Column("study_id", sa.Text()))
    _index_where("line_by_study", "line", ["study_id", "turn"], "study_id IS NOT NULL")


def _add_shared_work() -> None:
    op.create_table(
        "shares",
        sa.Column(
            "number",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        *(
            sa.Column(name, sa.Integer(), nullable=False)
            for name in ("attempt", "round", "size", "taken", "hands")
        ),
        sa.Column("batch", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "pieces",
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("round", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("start", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("taken_at", sa.Double(), nullable=False),
        sa.Column("lines", sa.LargeBinary()),
    )


def _add_the_bill() -> None:
    op.add_column("jobs", sa.Column("stage", sa.Text()))
    op.add_column("jobs", sa.Column("expected_seconds", sa.Double()))
    op.add_column("jobs", sa.Column("worked_seconds", sa.Double()))
    op.add_column("line", sa.Column("forecast", sa.Text()))
    op.create_table(
        "rates", sa.Column("name", sa.Text(), primary_key=True), sa.Column("fit", sa.Text(), nullable=False)
    )
    op.create_table(
        "spending",
        sa.Column("tenant", sa.Text(), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("tokens", "price")),
    )
    op.create_table(
        "holds",
        sa.Column("owner_id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("tokens", "price")),
    )
    op.create_index("holds_by_tenant", "holds", ["tenant"])


def _index_custody() -> None:
    _index_where("jobs_erased", "jobs", ["tenant", "on_hold", "category", "id"], "erased_at IS NOT NULL")
    _index_where("jobs_held", "jobs", ["tenant", "id", "parent_id", "on_hold"], "on_hold")


def _index_where(name: str, table: str, columns: list[str], condition: str) -> None:
    op.create_index(
        name, table, columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition)
    )
