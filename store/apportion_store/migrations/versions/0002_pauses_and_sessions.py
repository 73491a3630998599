"""Models that rest, sessions that were ended, and a row to try writes on."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("line", sa.Column("rebuffs", sa.Integer(), server_default="0", nullable=False))
    op.create_table(
        "pauses",
        sa.Column("queue", sa.Text(), primary_key=True),
        sa.Column("until", sa.Double(), nullable=False),
    )
    op.create_table(
        "ended_sessions",
        sa.Column("id", sa.LargeBinary(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    probe = op.create_table(
        "probe",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("filler", sa.LargeBinary(), nullable=False),
    )
    op.bulk_insert(probe, [{"id": 1, "filler": b""}])
    # Erasure had left the name that a caller gave to a built-in model.
    op.execute("UPDATE jobs SET model = queue WHERE erased_at IS NOT NULL AND model <> queue")
