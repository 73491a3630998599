"""The default database: one file in the data folder."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite

from apportion_store.database.base import PATIENCE_SECONDS, UNAVAILABLE, Database
from apportion_store.errors import Unavailable

_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


class SQLite(Database):
    """In WAL mode, so that readers never wait.

    Before 3.51.3, a checkpoint that races another connection's write can corrupt a WAL database. Every
    write here holds one file lock through its commit, where automatic checkpoints run, so none can race.
    """

    now = sql.literal_column("((julianday('now') - 2440587.5) * 86400.0)", sql.Double())
    remote = False

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        # SQLite gives its -wal and -shm files the mode of this one.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        self.engine = sql.create_engine(
            sql.URL.create("sqlite", database=str(self.path)),
            isolation_level="AUTOCOMMIT",
            pool_size=16,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,
            connect_args={"timeout": PATIENCE_SECONDS},
        )
        sql.event.listen(self.engine, "connect", _configure)
        self._thread_lock = threading.Lock()
        self._file_lock = os.open(f"{self.path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
        with self._writer(), self.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").one()

    def read(self) -> AbstractContextManager[sql.Connection]:
        """The event loop's thread keeps a connection, as one from the pool costs as much as a read."""
        if threading.current_thread() is threading.main_thread():
            return self._using(lambda: nullcontext(self._main_reader))
        return super().read()

    @cached_property
    def _main_reader(self) -> sql.Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sql.Connection]:
        with self._writer(), self._using(self.engine.begin) as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def upsert(self, table: sql.TableClause) -> sqlite.Insert:
        return sqlite.insert(table)

    def scrub(self) -> None:
        """It waits for readers in short tries, so that writers go on in between."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            with self._writer(), self.read() as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout = 50").one()
                try:
                    busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar_one()
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000}").one()
            if not busy:
                return
            time.sleep(0.2)
        raise Unavailable(
            "a long read, such as a backup, keeps erased data in the log; try again shortly", "a long read"
        )

    def _outage_code(self, error: sql.exc.DBAPIError) -> str | None:
        cause = error.orig
        # An extended code has its primary one in the low byte.
        if isinstance(cause, sqlite3.Error) and getattr(cause, "sqlite_errorcode", 0) & 0xFF in _OUTAGES:
            return cause.sqlite_errorname
        return None

    @contextmanager
    def _writer(self) -> Iterator[None]:
        give_up = time.monotonic() + PATIENCE_SECONDS
        if not self._thread_lock.acquire(timeout=PATIENCE_SECONDS):
            raise Unavailable(UNAVAILABLE, "another writer")
        try:
            while not self._try_file_lock():
                if time.monotonic() > give_up:
                    raise Unavailable(UNAVAILABLE, "another writer")
                time.sleep(0.0005)
            yield
        finally:
            fcntl.flock(self._file_lock, fcntl.LOCK_UN)
            self._thread_lock.release()

    def _try_file_lock(self) -> bool:
        try:
            fcntl.flock(self._file_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
