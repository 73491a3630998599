"""The SQL schema. A change here needs a migration; a test compares the two.

Columns marked `encrypted` hold callers' free text.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Computed,
    Index,
    Integer,
    MetaData,
    Named,
    Table,
    Text,
    TypedColumns,
    false,
    text,
)

schema = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")
_ENCRYPTED = {"encrypted": True}


def _where(name: str, condition: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


def _where_set(name: str, column: str) -> Index:
    return _where(name, f"{column} IS NOT NULL", column)


class _Tenants(TypedColumns):
    """Locking a tenant's row orders its submissions, its chain and its erasures."""

    name: Named[str] = Column(Text, primary_key=True)
    unfinished: Named[int] = Column(server_default="0")
    chain_length: Named[int] = Column(BigInteger, server_default="0")
    chain_head: Named[str | None] = Column(Text)


tenants = Table("tenants", schema, _Tenants, sqlite_with_rowid=False)


class _ApiKeys(TypedColumns):
    digest: Named[bytes] = Column(primary_key=True)
    id: Named[str] = Column(Text, unique=True)
    tenant: Named[str] = Column(Text)
    name: Named[str] = Column(Text)
    scopes: Named[str] = Column(Text)
    created_at: Named[float]
    revoked_at: Named[float | None]


api_keys = Table("api_keys", schema, _ApiKeys, sqlite_with_rowid=False)


class _EndedSessions(TypedColumns):
    """Of the dashboard. A row is kept until the session's cookie has expired."""

    id: Named[bytes] = Column(primary_key=True)
    expires_at: Named[float]


ended_sessions = Table("ended_sessions", schema, _EndedSessions)


class _SigningKeys(TypedColumns):
    id: Named[str] = Column(Text, primary_key=True)
    pem: Named[str] = Column(Text)
    created_at: Named[float]


signing_keys = Table("signing_keys", schema, _SigningKeys)


class _JobSecrets(TypedColumns):
    """SQLite leaves stale copies of rows that it moves between pages, even with secure_delete. These rows
    never move: they are appended in order, keep their size, and are overwritten rather than deleted.
    """

    number: Named[int] = Column(Serial, primary_key=True)
    secret: Named[bytes]


job_secrets = Table("job_secrets", schema, _JobSecrets)


class _OfAJob(TypedColumns):
    number: Named[int] = Column(Serial, primary_key=True, autoincrement=False)


class _Jobs(_OfAJob):
    id: Named[str] = Column(Text)
    tenant: Named[str] = Column(Text)
    key_id: Named[str] = Column(Text)
    status: Named[str] = Column(Text)
    queue: Named[str] = Column(Text)
    model: Named[str] = Column(Text)
    estimand: Named[str] = Column(Text)
    estimator: Named[str] = Column(Text)
    planned: Named[int]
    evaluated: Named[int]
    created_at: Named[float]
    started_at: Named[float | None]
    finished_at: Named[float | None]
    deadline_at: Named[float | None]
    erased_at: Named[float | None]
    parent_id: Named[str | None] = Column(Text)
    webhook: Named[str | None] = Column(Text)
    on_hold: Named[bool] = Column(server_default=false())
    error_code: Named[str | None] = Column(Text)
    error_message: Named[bytes | None] = Column(info=_ENCRYPTED)
    metadata: Named[bytes | None] = Column(info=_ENCRYPTED)
    manifest_position: Named[int | None] = Column(BigInteger)
    erasure_position: Named[int | None] = Column(BigInteger)
    category: Named[str | None] = Column(
        Text, Computed("status || ' ' || estimand || ' ' || estimator || ' ' || model", True)
    )
    study_id: Named[str | None] = Column(Text)
    study_index: Named[int | None]
    study_round: Named[int | None]
    stage: Named[str | None] = Column(Text)
    expected_seconds: Named[float | None]
    worked_seconds: Named[float | None]


jobs = Table(
    "jobs",
    schema,
    _Jobs,
    Index("jobs_by_id", "tenant", "id", unique=True),
    Index("jobs_by_category", "tenant", "category", "id"),
    # An erased job has no hold. Asking for that too makes SQLite prefer this index to the one above.
    _where("jobs_erased", "erased_at IS NOT NULL", "tenant", "on_hold", "category", "id"),
    _where("jobs_held", "on_hold", "tenant", "id", "parent_id", "on_hold"),
    _where_set("jobs_by_parent", "parent_id"),
    _where("jobs_by_study", "study_id IS NOT NULL", "tenant", "study_id", "study_round", "id"),
)


class _Studies(TypedColumns):
    """`studies.records.Study` describes the columns. `number` is that of its row in `job_secrets`."""

    number: Named[int] = Column(Serial, primary_key=True, autoincrement=False)
    id: Named[str] = Column(Text, unique=True)
    tenant: Named[str] = Column(Text)
    key_id: Named[str] = Column(Text)
    status: Named[str] = Column(Text)
    created_at: Named[float]
    finished_at: Named[float | None]
    deadline_at: Named[float | None]
    erased_at: Named[float | None]
    staged_at: Named[float | None]
    webhook: Named[str | None] = Column(Text)
    error_code: Named[str | None] = Column(Text)
    kept: Named[int] = Column(server_default="0")
    round: Named[int] = Column(server_default="0")
    idempotency: Named[bytes | None]
    body_digest: Named[bytes | None] = Column(info=_ENCRYPTED)
    metadata: Named[bytes | None] = Column(info=_ENCRYPTED)


studies = Table(
    "studies",
    schema,
    _Studies,
    Index("studies_by_id", "tenant", "id"),
    _where_set("studies_by_key", "idempotency"),
    _where("studies_unfinished", "finished_at IS NULL", "number"),
)


class _Findings(TypedColumns):
    """How far the check of a study's cut has come, and a copy of its summary."""

    study_id: Named[str] = Column(Text, primary_key=True)
    inquiry: Named[bytes | None] = Column(info=_ENCRYPTED)
    summary: Named[bytes | None] = Column(info=_ENCRYPTED)


findings = Table("findings", schema, _Findings)


class _Contents(_OfAJob):
    request: Named[bytes] = Column(info=_ENCRYPTED)
    plan: Named[bytes] = Column(info=_ENCRYPTED)
    result: Named[bytes | None] = Column(info=_ENCRYPTED)


contents = Table("contents", schema, _Contents)


class _LedgerChunks(TypedColumns):
    number: Named[int] = Column(BigInteger, primary_key=True, autoincrement=False)
    position: Named[int] = Column(primary_key=True, autoincrement=False)
    lines: Named[bytes] = Column(info=_ENCRYPTED)


ledger_chunks = Table("ledger_chunks", schema, _LedgerChunks)


class _Tags(TypedColumns):
    """Digests of metadata entries and idempotency keys."""

    digest: Named[bytes] = Column(primary_key=True)
    job_id: Named[str] = Column(Text, primary_key=True)


tags = Table("tags", schema, _Tags, Index("tags_by_job", "job_id"), sqlite_with_rowid=False)


class _Line(_OfAJob):
    """One row for each unfinished job. It waits while `lease_until` is null.

    `crashes` and `rebuffs` count the attempts in a row that a worker's death or a busy server left fruitless.
    """

    tenant: Named[str] = Column(Text)
    queue: Named[str] = Column(Text)
    turn: Named[int] = Column(BigInteger)
    attempt: Named[int] = Column(server_default="0")
    crashes: Named[int] = Column(server_default="0")
    rebuffs: Named[int] = Column(server_default="0")
    lease_until: Named[float | None]
    suspected: Named[bool] = Column(server_default=false())
    deadline_at: Named[float | None]
    study_id: Named[str | None] = Column(Text)
    forecast: Named[str | None] = Column(Text)


line = Table(
    "line",
    schema,
    _Line,
    Index("line_by_turn", "queue", "turn"),
    Index("line_by_tenant", "queue", "tenant", "turn"),
    _where_set("line_by_lease", "lease_until"),
    _where_set("line_by_deadline", "deadline_at"),
    _where("line_by_study", "study_id IS NOT NULL", "study_id", "turn"),
)


class _Shares(_OfAJob):
    """An unfinished job's last batch that other workers may help with. See `queue.shares.Share`."""

    attempt: Named[int]
    round: Named[int]
    size: Named[int]
    taken: Named[int]
    hands: Named[int]
    batch: Named[bytes] = Column(info=_ENCRYPTED)


shares = Table("shares", schema, _Shares)


class _Pieces(TypedColumns):
    """What a helper has taken of a batch, until the job's owner collects its lines."""

    number: Named[int] = Column(BigInteger, primary_key=True, autoincrement=False)
    round: Named[int] = Column(primary_key=True, autoincrement=False)
    start: Named[int] = Column(primary_key=True, autoincrement=False)
    size: Named[int]
    taken_at: Named[float]
    lines: Named[bytes | None] = Column(info=_ENCRYPTED)


pieces = Table("pieces", schema, _Pieces)


class _Pauses(TypedColumns):
    """No job of this queue starts before the time that its model's server asked for."""

    queue: Named[str] = Column(Text, primary_key=True)
    until: Named[float]


pauses = Table("pauses", schema, _Pauses)


class _Rates(TypedColumns):
    """What a model's jobs have shown, as the JSON of `apportion.bill.rates.Rates`."""

    name: Named[str] = Column(Text, primary_key=True)
    fit: Named[str] = Column(Text)


rates = Table("rates", schema, _Rates)


class _Spend(TypedColumns):
    tokens: Named[float]
    price: Named[float]


class _Spending(_Spend):
    """Of a tenant with a cap, by days since 1970 in UTC. It names no job, so no erasure changes it."""

    tenant: Named[str] = Column(Text, primary_key=True)
    day: Named[int] = Column(primary_key=True, autoincrement=False)


spending = Table("spending", schema, _Spending)


class _Holds(_Spend):
    """What is left of the estimate for an unfinished job or study of a tenant with a cap."""

    owner_id: Named[str] = Column(Text, primary_key=True)
    tenant: Named[str] = Column(Text)


holds = Table("holds", schema, _Holds, Index("holds_by_tenant", "tenant"))


class _Records(TypedColumns):
    tenant: Named[str] = Column(Text, primary_key=True)
    position: Named[int] = Column(BigInteger, primary_key=True, autoincrement=False)
    statement: Named[bytes] = Column(info={"compressed": "zlib"})
    key_id: Named[str] = Column(Text)
    signature: Named[bytes]


records = Table("records", schema, _Records)


class _Deliveries(TypedColumns):
    job_id: Named[str] = Column(Text, primary_key=True)
    webhook: Named[str] = Column(Text)
    body: Named[str] = Column(Text)
    tries: Named[int] = Column(server_default="0")
    due_at: Named[float]


deliveries = Table("deliveries", schema, _Deliveries, Index("deliveries_by_time", "webhook", "due_at"))


class _AccessLog(TypedColumns):
    number: Named[int] = Column(Serial, primary_key=True)
    tenant: Named[str] = Column(Text)
    at: Named[float]
    key_id: Named[str | None] = Column(Text)
    action: Named[str] = Column(Text)
    job_id: Named[str] = Column(Text)


access_log = Table(
    "access_log",
    schema,
    _AccessLog,
    Index("access_by_tenant", "tenant", "number"),
    Index("access_by_job", "tenant", "job_id", "number"),
)


class _Totals(TypedColumns):
    """Of finished jobs, by the first histogram bucket that holds their time."""

    model: Named[str] = Column(Text, primary_key=True)
    outcome: Named[str] = Column(Text, primary_key=True)
    bucket: Named[int] = Column(primary_key=True, autoincrement=False)
    jobs: Named[int] = Column(BigInteger)
    seconds: Named[float]
    evaluations: Named[int] = Column(BigInteger)


totals = Table("totals", schema, _Totals, sqlite_with_rowid=False)


class _Probe(TypedColumns):
    """One row, which the readiness check overwrites."""

    id: Named[int] = Column(primary_key=True, autoincrement=False)
    filler: Named[bytes]


probe = Table("probe", schema, _Probe)
