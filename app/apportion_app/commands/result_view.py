"""One job's result in the terminal."""

from itertools import groupby
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from apportion_app.commands.terminal import plain

_MOST_ROWS = 12
_MOST_SOURCES = 3
_MOST_CHARACTERS = 600
_QUOTED_CHARACTERS = 200
_RAISES, _LOWERS = (230, 140, 20), (60, 140, 220)


def print_result(result: dict[str, Any]) -> None:
    """Each claim with its sources, the players coloured by value, then the strongest of them in a table."""
    console = Console(highlight=False)
    largest = max(map(abs, result["values"])) or 1.0
    if result["citations"]:
        _print_claims(console, result)
    # A long prompt would push the claims off the screen.
    if not result["citations"] or sum(len(label["text"]) for label in result["labels"]) <= _MOST_CHARACTERS:
        _print_players(console, result, largest)
    console.print(_strongest(result, largest))
    for zoom in result["zoom"] or ():
        label = result["labels"][zoom["player"]]
        place = label["text"].strip("[]") if label.get("medium") else _place(label)
        console.print(plain(f"Within player {zoom['player']} ({place})", "bold"))
        console.print(_strongest(zoom, max(largest, *map(abs, zoom["values"]))))
    for label in result["fixed"]:
        held = plain(f"In every prompt ({label['name']}): {' '.join(label['text'].split())}")
        held.truncate(_QUOTED_CHARACTERS, overflow="ellipsis")
        console.print(held)
    method = f"{result['estimator']}, {result['evaluations']} evaluations"
    if guide := result["audit"].get("guide"):
        method += f" and {guide['evaluations']} of a guide"
    ends = f"{result['base_value']:.4g} with no player and {result['grand_value']:.4g} with all"
    console.print(f"{result['estimand']} values ({method}). The payoff is {ends}.", markup=False)
    console.print(Text.assemble(("Orange", _shade(1)), " raises it, ", ("blue", _shade(-1)), " lowers it."))
    for note in result["notes"]:
        console.print(plain(f"Note: {note}"))


def _print_claims(console: Console, result: dict[str, Any]) -> None:
    from apportion.display.claim_words import remark_on, subject_of
    from apportion.schema.result import Citation

    for citation in map(Citation.model_validate, result["citations"]):
        console.print(plain(f"{subject_of(citation)} {citation.text}".lstrip(), "bold"))
        if remark := remark_on(citation):
            console.print(f"  {remark}", style="italic")
        sources, rows = citation.sources or [], Table.grid(padding=(0, 1))
        for index in sources[:_MOST_SOURCES]:
            label = result["labels"][index]
            source = plain(f"{_place(label)}: {' '.join(label['text'].split())}")
            source.truncate(_QUOTED_CHARACTERS, overflow="ellipsis")
            rows.add_row(f"  {citation.values[index]:+.2f}", source)
        if len(sources) > _MOST_SOURCES:
            rows.add_row("", f"and {len(sources) - _MOST_SOURCES} more")
        if sources:
            console.print(rows)
    console.print("\nThe whole answer", style="bold underline")


def _place(label: dict[str, Any]) -> str:
    if label["document"] is not None:
        # A tool's definition stands in no message.
        return f"{'document' if label['role'] else 'tool'} {label['document_name'] or label['document'] + 1}"
    return label["name"] or label["role"] or "prompt"


def _print_players(console: Console, result: dict[str, Any], largest: float) -> None:
    players = list(zip(result["labels"], result["values"], strict=True))
    for (_, role), members in groupby(players, lambda one: (one[0]["message_index"], one[0]["role"])):
        line, end = Text(), None
        line.append(f"{role or 'players'}:", "bold")
        for label, value in members:
            line.append("" if end is not None and label["start"] == end else " ")
            line.append(plain(label["text"], _shade(value / largest)))
            end = label["end"]
        console.print(line)
    if result["answer"] is not None:
        console.print(
            Text.assemble((f"answer ({result['answer_source']}): ", "bold"), plain(result["answer"]))
        )


def _strongest(result: dict[str, Any], largest: float) -> Table:
    values, intervals = result["values"], result["intervals"]
    ranked = sorted(range(len(values)), key=lambda index: -abs(values[index]))
    hidden = len(ranked) - _MOST_ROWS
    table = Table(box=None, padding=(0, 2), caption=f"and {hidden} smaller" if hidden > 0 else None)
    table.add_column("\nplayer", max_width=44, no_wrap=True)
    table.add_column("\nvalue", justify="right")
    table.add_column("\n95% interval" if intervals else "", justify="right")
    for index in ranked[:_MOST_ROWS]:
        label = result["labels"][index]
        interval = "{:+.4f} to {:+.4f}".format(*intervals[index]) if intervals else ""
        name = " ".join((label["name"] or label["text"]).split())
        table.add_row(plain(name), Text(f"{values[index]:+.4f}", _shade(values[index] / largest)), interval)
    table.add_row()
    return table


def _shade(strength: float) -> str:
    hue = _RAISES if strength > 0 else _LOWERS
    red, green, blue = (round(255 + (channel - 255) * abs(strength)) for channel in hue)
    return f"rgb(0,0,0) on rgb({red},{green},{blue})"
