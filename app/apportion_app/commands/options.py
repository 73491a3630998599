"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from apportion_store.errors import SetupError

if TYPE_CHECKING:
    from apportion_store.core import Store

ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file of settings and models.")]
DataDir = Annotated[Path | None, Option(help="For the database and keys.", show_default="data")]
Host = Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, Option(help="0 picks a free one.", show_default="8000")]


def existing_store(config: Path | None, data_dir: Path | None) -> "Store":
    """A mistyped folder must not become a new, empty deployment."""
    from apportion_store.core import open_store
    from apportion_store.settings import load_settings

    settings = load_settings(config, data_dir=data_dir)
    if not (settings.data_dir / "signing.key").exists():
        raise SetupError(
            f"{settings.data_dir} is no data folder; give --data-dir, or run `apportion serve` first"
        )
    return open_store(settings)
