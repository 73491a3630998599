"""What the store asks of a database.

SQLAlchemy builds and compiles each statement and the driver runs it: going through
`Connection.execute` would take longer than the rest of a status request.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import Any

import sqlalchemy as sql

PATIENCE_SECONDS = 10
UNAVAILABLE = "the database is unreachable, busy or out of space; try again shortly"

Statement = sql.ClauseElement


@lru_cache(maxsize=512)
def _compile(
    statement: Statement, dialect: sql.Dialect, names: tuple[str, ...]
) -> tuple[str, dict[str, Any]]:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    return str(compiled), dict(compiled.params)


class Session:
    """Keywords fill a statement's named parameters, and the columns of an insert or update."""

    def __init__(self, connection: Any, dialect: sql.Dialect) -> None:
        self.connection = connection
        self._dialect = dialect

    def run(self, statement: Statement, /, **values: Any) -> Any:
        text, fixed = _compile(statement, self._dialect, tuple(values))
        return self.connection.execute(text, {**fixed, **values})

    def rows(self, statement: Statement, /, **values: Any) -> list[tuple[Any, ...]]:
        found: list[tuple[Any, ...]] = self.run(statement, **values).fetchall()
        return found

    def column(self, statement: Statement, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.run(statement, **values).fetchall()]

    def value(self, statement: Statement, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        found = self.run(statement, **values).fetchall()
        return found[0][0] if found else None

    def add(self, table: sql.Table, /, **values: Any) -> None:
        self.run(_insert(table), **values)


@lru_cache
def _insert(table: sql.Table) -> Statement:
    return table.insert().inline()


class Database(ABC):
    engine: sql.Engine
    now: sql.ColumnElement[float]
    """The database's clock, which hosts can agree on."""
    upsert: Any
    """The dialect's `insert`, which has `on_conflict_do_*`."""
    remote: bool
    """Whether any statement may have to wait for a network."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Session]:
        """Each statement sees what was committed before it."""

    @abstractmethod
    def write(self, patience: float = PATIENCE_SECONDS) -> AbstractContextManager[Session]:
        """One durable transaction. A local database waits `patience` seconds for other writers."""

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[sql.Connection]:
        """A transaction for migrations, which one process at a time can have."""

    @abstractmethod
    def scrub(self) -> None:
        """Leave no copy of overwritten rows in the files that the service owns."""


@contextmanager
def transaction(session: Session, begin: str) -> Iterator[Session]:
    session.connection.execute(begin)
    try:
        yield session
        session.connection.commit()
    except BaseException:
        with suppress(Exception):
            session.connection.rollback()
        raise
