"""Tags as prompts use them: XML or HTML, with any text between them, and not always closed."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.prompts.segmentation import Offsets

_TAG = re.compile(
    r"""<(?P<closes>/?)(?P<name>[^\W\d][\w:.-]*+)(?P<attributes>\s(?:"[^"<]*+"|[^<>])*+|/)?>"""
    r"|(?P<section><!--|<!\[CDATA\[)|(?P<section_end>-->|\]\]>)|<[?!][A-Za-z][^<>]*+>"
)
_VOID = frozenset({"br", "hr", "img", "input", "link", "meta", "wbr"})
_SECTION = "!"


@dataclass(slots=True)
class Element:
    name: str
    attributes: str
    start: int
    inner_start: int
    inner_end: int = -1
    end: int = -1
    children: list["Element"] = field(default_factory=list)

    @property
    def tags(self) -> list[Offsets]:
        return [(self.start, self.inner_start), (self.inner_end, self.end)]


class Tags(NamedTuple):
    elements: list[Element]
    """Every pair of tags, inner ones first. A tag without its partner is only text."""
    outermost: list[Element]
    breaks: list[Offsets]
    """Declarations, and empty elements that say nothing, such as <br>."""
    empty: list[Offsets]
    """Empty elements whose attributes are their content."""


def find_tags(text: str) -> Tags:
    found = Tags([], [], [], [])
    opened: list[tuple[Element, int]] = []
    counts: Counter[str] = Counter()
    if "<" not in text:
        return found
    # Outside HTML, <input> and <link> hold text like any other element.
    void = {name for name in _VOID if f"</{name}>" not in text.lower()}
    for tag in _TAG.finditer(text):
        name, attributes = (tag["name"] or _SECTION).lower(), tag["attributes"] or ""
        if tag["closes"] or tag["section_end"]:
            while counts[name]:
                element, earlier = opened.pop()
                counts[element.name] -= 1
                if element.name == name:
                    element.inner_end, element.end = tag.span()
                    element.children = found.outermost[earlier:]
                    found.outermost[earlier:] = [element]
                    found.elements.append(element)
                    break
        elif attributes.endswith("/") or name in void:
            (found.empty if "=" in attributes else found.breaks).append(tag.span())
        elif tag["name"] or tag["section"]:
            opened.append((Element(name, attributes, *tag.span()), len(found.outermost)))
            counts[name] += 1
        else:
            found.breaks.append(tag.span())
    return found
