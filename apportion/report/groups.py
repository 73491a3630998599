"""Totals per message, per document and per theme."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from apportion.errors import RequestError
from apportion.games.aggregators import Floats
from apportion.schema.result import DocumentTotal, Groups, Label, MessageTotal, ThemeTotal

METHOD = "Each total is the sum of its players' values, not the value of the group played as one player."


def theme_members(groups: Mapping[str, Sequence[int | str]], labels: Sequence[Label]) -> dict[str, list[int]]:
    """A theme lists players by index, or by a name or text, which stands for every player that has it."""
    called: dict[int | str | None, set[int]] = defaultdict(set)
    for index, label in enumerate(labels if groups else ()):
        for reference in (index, label.name, label.text):
            called[reference].add(index)
    for theme, references in groups.items():
        for position, reference in enumerate(references):
            if reference not in called:
                remedy = "use an index, name or text from the plan's `players`"
                raise RequestError(
                    f"config.explanation.groups.{theme}.{position}", f"no such player; {remedy}"
                )
    return {
        theme: sorted(set().union(*(called[one] for one in set(listed)))) for theme, listed in groups.items()
    }


def totals(values: Floats, labels: Sequence[Label], themes: Mapping[str, list[int]]) -> Groups:
    by_message: dict[tuple[int | None, str | None], float] = defaultdict(float)
    by_document: dict[int, list[int]] = defaultdict(list)
    for index, (label, value) in enumerate(zip(labels, values.tolist(), strict=True)):
        if label.document is not None:
            by_document[label.document].append(index)
        if label.message_index is not None or label.spans:
            by_message[label.message_index, label.role] += value
    return Groups(
        method=METHOD,
        messages=[
            MessageTotal(message_index=i, role=role, value=value) for (i, role), value in by_message.items()
        ],
        documents=[
            DocumentTotal(
                document=document,
                name=labels[its[0]].document_name,
                message_index=labels[its[0]].message_index,
                players=its,
                value=float(values[its].sum()),
            )
            for document, its in sorted(by_document.items())
        ],
        themes=[
            ThemeTotal(name=name, players=its, value=float(values[its].sum())) for name, its in themes.items()
        ],
    )
