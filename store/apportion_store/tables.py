"""The SQL schema. A change here needs a migration; a test compares the two.

Columns hold only types that both drivers pass unchanged. Those marked `encrypted` hold callers' free text.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Computed,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

schema = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")


def _where_set(name: str, column: str) -> Index:
    condition = text(f"{column} IS NOT NULL")
    return Index(name, column, sqlite_where=condition, postgresql_where=condition)


# Locking a tenant's row orders its submissions, its chain and its erasures.
tenants = Table(
    "tenants",
    schema,
    Column("name", Text, primary_key=True),
    Column("unfinished", Integer, nullable=False, server_default="0"),
    Column("chain_length", BigInteger, nullable=False, server_default="0"),
    Column("chain_head", Text),
    sqlite_with_rowid=False,
)

api_keys = Table(
    "api_keys",
    schema,
    Column("digest", LargeBinary, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("tenant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    sqlite_with_rowid=False,
)

signing_keys = Table(
    "signing_keys",
    schema,
    Column("id", Text, primary_key=True),
    Column("pem", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

# SQLite leaves stale copies of rows that it moves between pages, even with secure_delete. These rows
# never move: they are appended in order, keep their size, and are overwritten rather than deleted.
job_secrets = Table(
    "job_secrets",
    schema,
    Column("number", Serial, primary_key=True),
    Column("secret", LargeBinary, nullable=False),
)

jobs = Table(
    "jobs",
    schema,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("estimand", Text, nullable=False),
    Column("estimator", Text, nullable=False),
    Column("planned", Integer, nullable=False),
    Column("evaluated", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("deadline_at", Double),
    Column("erased_at", Double),
    Column("parent_id", Text),
    Column("webhook", Text),
    Column("on_hold", Boolean, nullable=False, server_default=false()),
    Column("error_code", Text),
    Column("error_message", LargeBinary, info={"encrypted": True}),
    Column("metadata", LargeBinary, info={"encrypted": True}),
    Column("manifest_position", BigInteger),
    Column("erasure_position", BigInteger),
    Column("category", Text, Computed("status || ' ' || estimand || ' ' || estimator || ' ' || model", True)),
    Index("jobs_by_id", "tenant", "id", unique=True),
    Index("jobs_by_category", "tenant", "category", "id"),
    _where_set("jobs_by_parent", "parent_id"),
)

contents = Table(
    "contents",
    schema,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("request", LargeBinary, nullable=False, info={"encrypted": True}),
    Column("plan", LargeBinary, nullable=False, info={"encrypted": True}),
    Column("result", LargeBinary, info={"encrypted": True}),
)

ledger_chunks = Table(
    "ledger_chunks",
    schema,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("lines", LargeBinary, nullable=False, info={"encrypted": True}),
)

# Digests of metadata entries and idempotency keys.
tags = Table(
    "tags",
    schema,
    Column("digest", LargeBinary, primary_key=True),
    Column("job_id", Text, primary_key=True),
    Index("tags_by_job", "job_id"),
    sqlite_with_rowid=False,
)

# One row for each unfinished job. It waits while `lease_until` is null.
line = Table(
    "line",
    schema,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("tenant", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("attempt", Integer, nullable=False, server_default="0"),
    Column("crashes", Integer, nullable=False, server_default="0"),
    Column("lease_until", Double),
    Column("suspected", Boolean, nullable=False, server_default=false()),
    Column("deadline_at", Double),
    Index("line_by_turn", "queue", "turn"),
    Index("line_by_tenant", "queue", "tenant", "turn"),
    _where_set("line_by_lease", "lease_until"),
    _where_set("line_by_deadline", "deadline_at"),
)

records = Table(
    "records",
    schema,
    Column("tenant", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("statement", LargeBinary, nullable=False, info={"compressed": "zlib"}),
    Column("key_id", Text, nullable=False),
    Column("signature", LargeBinary, nullable=False),
)

deliveries = Table(
    "deliveries",
    schema,
    Column("job_id", Text, primary_key=True),
    Column("webhook", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("tries", Integer, nullable=False, server_default="0"),
    Column("due_at", Double, nullable=False),
    Index("deliveries_by_time", "webhook", "due_at"),
)

access_log = Table(
    "access_log",
    schema,
    Column("number", Serial, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("key_id", Text),
    Column("action", Text, nullable=False),
    Column("job_id", Text, nullable=False),
    Index("access_by_tenant", "tenant", "number"),
    Index("access_by_job", "tenant", "job_id", "number"),
)

# Totals of finished jobs, by the first histogram bucket that holds their time.
totals = Table(
    "totals",
    schema,
    Column("model", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True, autoincrement=False),
    Column("jobs", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("evaluations", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
