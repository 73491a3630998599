"""The `apportion` command."""

import sys
from io import TextIOWrapper

import typer

from apportion_app.commands import keys
from apportion_app.commands.backup import backup
from apportion_app.commands.explain import explain
from apportion_app.commands.roles import api, worker
from apportion_app.commands.serve import serve
from apportion_app.commands.verify import verify, verify_chain
from apportion_store.errors import Refusal, SetupError

cli = typer.Typer(
    help="Which parts of a conversation made a language model give its answer?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, explain, api, worker, verify, verify_chain, backup):
    cli.command()(command)
cli.add_typer(keys.cli, name="keys")


def main() -> None:
    # A log may hold characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="apportion")
    except (SetupError, Refusal) as error:
        sys.exit(f"error: {error}")
