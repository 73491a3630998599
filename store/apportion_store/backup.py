"""A backup is a data folder of its own, taken while the service runs."""

import shutil
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from apportion_store.core import DATABASE_FILE, Store
from apportion_store.database.sqlite import SQLite
from apportion_store.errors import SetupError, Unavailable
from apportion_store.files import write_file


def back_up(store: Store, destination: Path) -> None:
    """Under PostgreSQL, only the keys: the database is pg_dump's to copy."""
    source = store.settings.data_dir
    try:
        destination.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SetupError(f"cannot create {destination} ({error.strerror}); name a new folder") from None
    try:
        if isinstance(store.database, SQLite):
            copy = destination / DATABASE_FILE
            copy.touch(mode=0o600)
            with store.database.read() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(copy.absolute()),))
        for path in [*source.glob("*.key"), *source.glob("*.pub"), *source.glob("public-keys/*.pub")]:
            target = destination / path.relative_to(source)
            target.parent.mkdir(exist_ok=True)
            write_file(target, path.read_bytes(), public=path.suffix == ".pub")
    except (OSError, DBAPIError, Unavailable) as error:
        shutil.rmtree(destination)
        raise SetupError(f"the backup failed and was removed: {error.__cause__ or error}") from None
