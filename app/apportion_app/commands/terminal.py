"""Users' text, and progress, in a terminal."""

import re

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """A conversation must not be able to steer the terminal."""
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    return Text(shown, style)


def progress_bars() -> Progress:
    errors, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
