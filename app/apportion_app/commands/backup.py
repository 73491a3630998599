"""`apportion backup`."""

from pathlib import Path

from apportion_app.commands.options import ConfigFile, DataDir, existing_store


def backup(destination: Path, data_dir: DataDir = None, config: ConfigFile = None) -> None:
    """Copy the database and keys to a new folder, while the service runs. To restore, serve that folder."""
    from apportion_store.backup import back_up

    store = existing_store(config, data_dir)
    back_up(store, destination)
    if store.settings.database_url:
        print(f"Copied the keys to {destination}. The database is PostgreSQL: copy it with pg_dump.")
    else:
        print(f"Copied the database and keys to {destination}.")
