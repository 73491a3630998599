"""The database for several hosts.

It sets nothing for a whole session, so a pooler such as PgBouncer can stand in between.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql

from apportion_store.database.base import PATIENCE_SECONDS, Database
from apportion_store.errors import SetupError

_URL = re.compile(r"postgres(?:ql|ql\+psycopg)?://(?P<user>[^:/]*(?::[^@]*)?@)?(?P<hosts>[^/?]*)(?P<rest>.*)")
_URL_DEFAULTS = {
    "connect_timeout": str(PATIENCE_SECONDS // 2),
    "tcp_user_timeout": str(PATIENCE_SECONDS * 1000),
    # Of several hosts, the primary.
    "target_session_attrs": "read-write",
}
# SQLSTATEs and their classes.
_OUTAGES = (
    "08",  # connection exception
    "25006",  # read_only_sql_transaction: this server has become a standby
    "25P03",  # idle_in_transaction_session_timeout
    "40",  # transaction rollback, as in a deadlock
    "53",  # insufficient resources
    "55P03",  # lock_not_available
    "57",  # operator intervention
    "58",  # system error
)
# The server ends a paused client's transaction, so that its locks hold nobody up for long.
_BEGIN = (
    f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE_SECONDS // 2}s'; "
    f"SET LOCAL lock_timeout = '{PATIENCE_SECONDS}s'"
)


def parse_url(text: str) -> sql.URL:
    """SQLAlchemy takes several hosts only in the query, so libpq's `//a:5432,b:5432/` is moved there."""
    if not (parts := _URL.fullmatch(text)):
        raise SetupError(
            "`database_url` must start with postgresql://; omit it for SQLite in the data folder"
        )
    try:
        url = sql.make_url(f"postgresql+psycopg://{parts['user'] or ''}{parts['rest']}")
        hosts = [sql.make_url(f"postgresql://{host}") for host in parts["hosts"].split(",") if host]
    except (ValueError, sql.exc.ArgumentError):
        raise SetupError(
            "`database_url` is not valid; write postgresql://user:password@host:port/name"
        ) from None
    query = {"host": ",".join(unquote(one.host or "") for one in hosts)} if hosts else {}
    if len(hosts) > 1 or any(one.port for one in hosts):
        query["port"] = ",".join(str(one.port or 5432) for one in hosts)
    return url.set(query={**_URL_DEFAULTS, **query, **url.query})


class PostgreSQL(Database):
    now = sql.literal_column("CAST(extract(epoch FROM clock_timestamp()) AS double precision)", sql.Double())
    remote = True

    def __init__(self, url: sql.URL) -> None:
        try:
            self.engine = sql.create_engine(
                url,
                isolation_level="AUTOCOMMIT",
                pool_pre_ping=True,
                pool_timeout=PATIENCE_SECONDS,
                hide_parameters=True,
                # A prepared statement belongs to a session.
                connect_args={"client_encoding": "utf8", "prepare_threshold": None},
            )
        except ModuleNotFoundError:
            raise SetupError("PostgreSQL needs the `postgres` extra of this package; install it") from None
        except sql.exc.ArgumentError as error:
            raise SetupError(f"`database_url` is not valid: {error}") from None
        sql.event.listen(self.engine, "handle_error", _leave_a_standby)

    @contextmanager
    def write(self) -> Iterator[sql.Connection]:
        with self._using(self.engine.begin) as connection:
            connection.exec_driver_sql(_BEGIN)
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[sql.Connection]:
        with self.write() as connection:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('apportion migrations'))")
            yield connection

    def left_in_public(self, public_key: str) -> bool:
        """Whether this deployment's tables are in `public`, off the `search_path`.

        0.1.0 ignored a URL's options. Obeying them now would start an empty archive beside the real one.
        """
        astray = (
            "SELECT to_regclass('signing_keys') IS NULL AND EXISTS (SELECT FROM information_schema.tables "
            "WHERE table_schema = 'public' AND table_name = 'signing_keys')"
        )
        ours = sql.text("SELECT true FROM public.signing_keys WHERE pem = :pem")
        with self.read() as connection:
            return bool(connection.scalar(sql.text(astray)) and connection.scalar(ours, {"pem": public_key}))

    def upsert(self, table: sql.TableClause) -> postgresql.Insert:
        return postgresql.insert(table)

    def scrub(self) -> None:
        """Dead rows and the write-ahead log are the server's to remove."""

    def _outage_code(self, error: sql.exc.DBAPIError) -> str | None:
        if code := _sqlstate(error.orig):
            return code if code.startswith(_OUTAGES) else None
        # Only a server gives codes.
        return "no connection" if isinstance(error, sql.exc.OperationalError) else None


def _sqlstate(error: BaseException | None) -> str | None:
    return getattr(error, "sqlstate", None)


def _leave_a_standby(context: sql.engine.ExceptionContext) -> None:
    """New connections look for the primary again."""
    if _sqlstate(context.original_exception) == "25006":
        context.is_disconnect = True
