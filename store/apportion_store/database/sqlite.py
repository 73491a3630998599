"""The default database: one file in the data folder."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite

from apportion_store.database.base import PATIENCE_SECONDS, UNAVAILABLE, Database, Session, transaction
from apportion_store.errors import Busy, Unavailable


class SQLite(Database):
    """In WAL mode, so that readers never wait.

    Before 3.51.3, a checkpoint that races another connection's write can corrupt a WAL database. Every
    write here holds one file lock through its commit, where automatic checkpoints run, so none can race.
    """

    now = sql.literal_column("((julianday('now') - 2440587.5) * 86400.0)")
    upsert = staticmethod(sqlite.insert)
    remote = False

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.engine = sql.create_engine(
            "sqlite://", creator=self._connect, poolclass=sql.NullPool, paramstyle="named"
        )
        self._threads = threading.local()
        self._thread_lock = threading.Lock()
        self._file_lock = os.open(f"{self.path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
        with self._writer(), self.read() as session:
            session.connection.execute("PRAGMA journal_mode = WAL")

    def _connect(self) -> sqlite3.Connection:
        # SQLite gives its -wal and -shm files the mode of this one.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, timeout=PATIENCE_SECONDS, isolation_level=None)
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        return connection

    @contextmanager
    def read(self) -> Iterator[Session]:
        try:
            if not hasattr(self._threads, "session"):
                self._threads.session = Session(self._connect(), self.engine.dialect)
            yield self._threads.session
        except sqlite3.OperationalError as error:
            raise Unavailable(UNAVAILABLE) from error

    @contextmanager
    def write(self, patience: float = PATIENCE_SECONDS) -> Iterator[Session]:
        with self._writer(patience), self.read() as session, transaction(session, "BEGIN IMMEDIATE"):
            yield session

    @contextmanager
    def exclusive(self) -> Iterator[sql.Connection]:
        with self._writer(), self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """It waits for readers in short tries, so that writers go on in between."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            with self._writer(), self.read() as session:
                session.connection.execute("PRAGMA busy_timeout = 50")
                try:
                    busy, _, _ = session.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                finally:
                    session.connection.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000}")
            if not busy:
                return
            time.sleep(0.2)
        raise Unavailable("a long read, such as a backup, keeps erased data in the log; try again shortly")

    @contextmanager
    def _writer(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        give_up = time.monotonic() + patience
        if not self._thread_lock.acquire(timeout=patience):
            raise Busy(UNAVAILABLE)
        try:
            while not self._try_file_lock():
                if time.monotonic() > give_up:
                    raise Busy(UNAVAILABLE)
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
