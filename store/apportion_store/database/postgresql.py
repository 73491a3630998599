"""The database for several hosts."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql

from apportion_store.database.base import PATIENCE_SECONDS, UNAVAILABLE, Database, Session, transaction
from apportion_store.errors import SetupError, Unavailable


class PostgreSQL(Database):
    now = sql.literal_column("CAST(extract(epoch FROM clock_timestamp()) AS double precision)")
    upsert = staticmethod(postgresql.insert)
    remote = True

    def __init__(self, url: sql.URL) -> None:
        # The server ends a paused client's transaction, so that its locks hold nobody up for long.
        limits = {
            "idle_in_transaction_session_timeout": PATIENCE_SECONDS // 2,
            "lock_timeout": PATIENCE_SECONDS,
        }
        try:
            self.engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg"),
                isolation_level="AUTOCOMMIT",
                pool_pre_ping=True,
                pool_timeout=PATIENCE_SECONDS,
                connect_args={
                    "connect_timeout": PATIENCE_SECONDS // 2,
                    "tcp_user_timeout": PATIENCE_SECONDS * 1000,
                    "client_encoding": "utf8",
                    "options": " ".join(f"-c {name}={seconds}s" for name, seconds in limits.items()),
                },
            )
        except ModuleNotFoundError:
            raise SetupError("PostgreSQL needs the `postgres` extra of this package; install it") from None
        driver = self.engine.dialect.loaded_dbapi
        self._outages = (driver.OperationalError, driver.InternalError, sql.exc.TimeoutError)

    @contextmanager
    def read(self) -> Iterator[Session]:
        try:
            pooled = self.engine.raw_connection()
            try:
                yield Session(pooled.driver_connection, self.engine.dialect)
            finally:
                pooled.close()
        except self._outages as error:
            raise Unavailable(UNAVAILABLE) from error

    @contextmanager
    def write(self, patience: float = PATIENCE_SECONDS) -> Iterator[Session]:
        with self.read() as session, transaction(session, "BEGIN"):
            yield session

    @contextmanager
    def exclusive(self) -> Iterator[sql.Connection]:
        with self.engine.execution_options(isolation_level="READ COMMITTED").begin() as connection:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('apportion migrations'))")
            yield connection

    def scrub(self) -> None:
        """Dead rows and the write-ahead log are the server's to remove."""
