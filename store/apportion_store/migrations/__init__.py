"""Alembic migrations. Every process applies them when it starts."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from apportion_store.database.base import Database
from apportion_store.errors import SetupError


def migrate(database: Database, revision: str = "head") -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with database.exclusive() as connection:
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, revision)
        except CommandError as error:
            raise SetupError(f"a later release wrote this database ({error}); upgrade Apportion") from None
