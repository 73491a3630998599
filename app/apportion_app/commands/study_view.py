"""A study's summary, or a comparison of two, in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from apportion.schema.result import Interval
from apportion.schema.study import Comparison, Cut, Identity, Summary
from apportion.studies.cut import LEAST_CONVERSATIONS
from apportion_app.commands.terminal import plain

_MOST_ROWS = 30
_QUOTED_CHARACTERS = 200
_KEPT = {
    "replaces": "Keep, because it stands in for another",
    "adds_up": "Keep, because small losses add up",
}


def print_summary(summary: Summary) -> None:
    console = Console(highlight=False)
    heading = f"{summary.conversations} conversations: mean {summary.estimand} values"
    console.print(plain(f"{heading} of {summary.value_fn}" if summary.value_fn else heading, "bold"))
    shown = summary.weightiest(_MOST_ROWS)
    table = _table(["in", "mean", "95% interval", "source", "tokens"], len(summary.players))
    for one in shown:
        numbers = [one.conversations, _signed(one.mean), _between(one.interval), one.source_in, one.tokens]
        table.add_row(_quoted(one), *("" if number is None else str(number) for number in numbers))
    if shown:
        console.print(table)
    _print_cut(console, summary)
    _print_notes(console, summary.notes)


def print_comparison(comparison: Comparison) -> None:
    console = Console(highlight=False)
    console.print(f"{comparison.conversations} conversations: mean values before and after", style="bold")
    table = _table(["in", "before", "after", "95% of the change"], len(comparison.players))
    # A player that came or went matters as much as one that changed.
    ranked = sorted(
        comparison.players,
        key=lambda one: -abs((one.second or 0) - (one.first or 0)) * one.conversations,
    )
    for one in ranked[:_MOST_ROWS]:
        clear = one.interval and one.interval[0] * one.interval[1] > 0
        numbers = [str(one.conversations), _signed(one.first), _signed(one.second), _between(one.interval)]
        table.add_row(_quoted(one), *numbers, style="bold" if clear else None)
    console.print(table)
    _print_notes(console, comparison.notes)


def _print_cut(console: Console, summary: Summary) -> None:
    cut = summary.cut
    if cut.status != "passed":
        console.print(f"\nNothing is safe to cut. {_why_nothing(summary)}")
        return
    console.print(
        f"\nSafe to cut together, which saves about {cut.tokens} tokens a conversation:", style="bold"
    )
    for index in cut.players:
        console.print(Text.assemble("  ", _quoted(summary.players[index])))
    console.print(_losses(cut))
    for one in summary.players:
        if one.kept_because in _KEPT:
            console.print(Text.assemble(f"{_KEPT[one.kept_because]}: ", _quoted(one)))


def _why_nothing(summary: Summary) -> str:
    if summary.cut.status == "failed":
        return f"No proposed cut passed its check. {_losses(summary.cut)}"
    if any(one.kept_because != "unchecked" for one in summary.players):
        return "Every player that could be checked is needed."
    return f"No player could be checked, which takes {LEAST_CONVERSATIONS} conversations that hold it."


def _losses(cut: Cut) -> str:
    if not (cut.lost and cut.allowed):
        return ""
    return (
        f"Scored without them, {cut.conversations} conversations lost {max(cut.lost.mean, 0):.3f} on average "
        f"({cut.allowed.mean:.2g} is allowed) "
        f"and {max(cut.lost.worst, 0):.3f} at worst ({cut.allowed.worst:.2g})."
    )


def _print_notes(console: Console, notes: Sequence[str]) -> None:
    for note in notes:
        console.print(plain(f"Note: {note}"))


def _table(columns: Sequence[str], rows: int) -> Table:
    more = f"and {rows - _MOST_ROWS} more, which --csv lists" if rows > _MOST_ROWS else None
    table = Table(box=None, pad_edge=False, caption=more)
    table.add_column("player", max_width=70)
    for column in columns:
        table.add_column(column, justify="right", no_wrap=True)
    return table


def _quoted(player: Identity) -> Text:
    text = plain(" ".join((player.name or player.text).split()))
    text.truncate(_QUOTED_CHARACTERS, overflow="ellipsis")
    return text


def _signed(number: float | None) -> str:
    return "absent" if number is None else f"{number:+.3f}"


def _between(interval: Interval | None) -> str:
    return "{:+.3f} to {:+.3f}".format(*interval) if interval else ""
