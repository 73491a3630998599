"""The store of one process: its settings, database and signing key."""

from dataclasses import dataclass, field

import sqlalchemy as sql

from apportion.bill.rates import Rates
from apportion_store.archive.signing import Signer
from apportion_store.database.base import Database
from apportion_store.database.postgresql import PostgreSQL, parse_url
from apportion_store.database.sqlite import SQLite
from apportion_store.errors import SetupError, Unavailable
from apportion_store.files import locked
from apportion_store.logs import log
from apportion_store.migrations import migrate
from apportion_store.settings import ServiceSettings

DATABASE_FILE = "apportion.db"


@dataclass(frozen=True, eq=False)
class Store:
    settings: ServiceSettings
    database: Database
    signer: Signer
    rates: dict[str, Rates] = field(default_factory=dict)
    """As of the last `measurements.refresh_rates`."""


def open_store(settings: ServiceSettings) -> Store:
    """Create or upgrade the data folder and the database."""
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(settings.data_dir / "setup.lock"):
            database = _connect(settings)
            migrate(database)
            return Store(settings, database, Signer(settings.data_dir, database))
    except OSError as error:
        raise SetupError(f"cannot use the data folder {settings.data_dir}: {error}") from None
    except (sql.exc.DBAPIError, Unavailable) as error:
        raise SetupError(f"cannot open the database: {error.__cause__ or error}") from None


def _connect(settings: ServiceSettings) -> Database:
    if settings.database_url is None:
        return SQLite(settings.data_dir / DATABASE_FILE)
    url = parse_url(settings.database_url.get_secret_value())
    database, public_key = PostgreSQL(url), settings.data_dir / "signing.pub"
    if "options" in url.query and public_key.exists() and database.left_in_public(public_key.read_text()):
        log.warning("the tables are in the schema `public`, so the `options` of `database_url` are not used")
        database.engine.dispose()
        return PostgreSQL(url.difference_update_query(["options"]))
    return database
