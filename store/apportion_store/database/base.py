"""What the store asks of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from apportion_store.errors import Unavailable

PATIENCE_SECONDS = 10
UNAVAILABLE = "the database is unreachable, busy or out of space; try again shortly"


class Database(ABC):
    engine: sql.Engine
    now: sql.ColumnElement[float]
    """The database's clock, which hosts can agree on."""
    remote: bool
    """Whether any statement may have to wait for a network."""

    def read(self) -> AbstractContextManager[sql.Connection]:
        """Each statement sees what was committed before it."""
        return self._using(self.engine.connect)

    @abstractmethod
    def write(self) -> AbstractContextManager[sql.Connection]:
        """One durable transaction."""

    def exclusive(self) -> AbstractContextManager[sql.Connection]:
        """A transaction for migrations, which one process at a time can have."""
        return self.write()

    @abstractmethod
    def upsert(self, table: sql.TableClause) -> sqlite.Insert | postgresql.Insert:
        """The dialect's `insert`, which has `on_conflict_do_*`."""

    @abstractmethod
    def scrub(self) -> None:
        """Leave no copy of overwritten rows in the files that the service owns."""

    @contextmanager
    def _using(
        self, connect: Callable[[], AbstractContextManager[sql.Connection]]
    ) -> Iterator[sql.Connection]:
        """An outage is raised as Unavailable, and any other error as it is."""
        try:
            with connect() as connection:
                yield connection
        except sql.exc.TimeoutError as error:
            raise Unavailable(UNAVAILABLE, "no free connection") from error
        except sql.exc.DBAPIError as error:
            if code := self._outage_code(error):
                raise Unavailable(UNAVAILABLE, code) from error.orig
            raise

    @abstractmethod
    def _outage_code(self, error: sql.exc.DBAPIError) -> str | None:
        """The error's code, if the same statement can succeed later."""
