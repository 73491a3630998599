"""`apportion keys`."""

from typing import Annotated

import typer

from apportion_app.commands.options import ConfigFile, DataDir, existing_store
from apportion_store.errors import SetupError

cli = typer.Typer(help="Create, list and revoke API keys; rotate the signing key.", no_args_is_help=True)


@cli.command()
def create(
    scope: Annotated[
        list[str], typer.Option(help="status, submit, read, manifests, erase, admin or metrics. Repeat it.")
    ],
    tenant: Annotated[str, typer.Option(help="Keys of one tenant share their jobs.")] = "default",
    name: Annotated[str, typer.Option(help="A note on who holds the key.")] = "",
    data_dir: DataDir = None,
    config: ConfigFile = None,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    from apportion_store.keys import create_key

    print(create_key(existing_store(config, data_dir), tenant, ",".join(scope).split(","), name))


@cli.command("list")
def list_(data_dir: DataDir = None, config: ConfigFile = None) -> None:
    """Print each key's id, tenant, scopes, state and name, separated by tabs."""
    from apportion_store.keys import list_keys

    for key in list_keys(existing_store(config, data_dir)):
        print(key.id, key.tenant, key.scopes, "revoked" if key.revoked_at else "active", key.name, sep="\t")


@cli.command()
def revoke(key_id: str, data_dir: DataDir = None, config: ConfigFile = None) -> None:
    """Refuse a key from its next request on. A key reads apn_<id>_<secret>."""
    from apportion_store.keys import revoke_key

    if not revoke_key(existing_store(config, data_dir), key_id):
        raise SetupError("no active key has this id; `apportion keys list` shows the ids")
    print(f"Revoked {key_id}.")


@cli.command()
def rotate_signing(data_dir: DataDir = None, config: ConfigFile = None) -> None:
    """Sign with a new key from now on. Older public keys stay in the folder public-keys."""
    signer = existing_store(config, data_dir).signer
    signer.rotate()
    print(f"The signing key is now {signer.active_id()}.")
