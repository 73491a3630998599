"""Short names for parts, which differ even where the parts start alike or are the same words."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

from markupsafe import Markup

from apportion.display.own_text import own, shortened
from apportion.schema.result import Label

_OPENING = 18
_TELLING = 16
"""Characters that must show from where a text parts from its like."""


class Name(NamedTuple):
    text: str
    place: Markup
    """Its document or role, and which of several it is."""
    repeated: bool
    """Whether another part has the same text."""
    shared: int
    """How many characters it starts with that another part starts with too."""

    def within(self, length: int) -> str:
        if len(self.text) <= length or self.shared + _TELLING <= length:
            return shortened(self.text, length)
        lead_in = max(self.shared - _TELLING, _OPENING)
        start = self.text.find(" ", lead_in, self.shared) + 1 or lead_in
        return shortened(f"{shortened(self.text, _OPENING)} {self.text[start:]}", length)


def names_of(labels: Sequence[Label]) -> list[Name]:
    texts = [" ".join(_text(label).split()) for label in labels]
    shared = dict.fromkeys(texts, 0)
    for earlier, later in pairwise(sorted(shared)):
        shared[later] = len(commonprefix([earlier, later]))  # noqa: RUF071
        shared[earlier] = max(shared[earlier], shared[later])
    placed = list(zip(texts, map(place_of, labels), strict=True))
    anywhere, counts, seen, names = Counter(texts), Counter(placed), Counter[tuple[str, str]](), []
    for index, (text, place) in enumerate(placed):
        seen[text, place] += 1
        details = [own(place, 60)] if place else []
        if counts[text, place] > 1:
            details.append(Markup(f"{seen[text, place]} of {counts[text, place]}"))
            if " " not in text and index and labels[index - 1].message_index == labels[index].message_index:
                details.append(Markup("after <q>{}</q>").format(own(texts[index - 1].rpartition(" ")[2], 20)))
        names.append(Name(text, Markup(", ").join(details), anywhere[text] > 1, shared[text]))
    return names


def place_of(label: Label) -> str:
    if label.document is None:
        return label.role or ""
    if label.role is None:
        # A tool's definition stands in no message.
        return f"tool {label.document_name or label.document + 1}"
    if (name := label.document_name) and not name.isdigit():
        return f"document “{name}”"
    return f"document {name or label.document + 1}" + (" in a tool’s result" if label.role == "tool" else "")


def _text(label: Label) -> str:
    """A feature's text starts with its name, and adds its value."""
    return label.name if label.name and (label.spans or label.role) else label.text
