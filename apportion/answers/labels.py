"""Which label an answer is, whatever its case and the punctuation around it."""

from collections.abc import Sequence
from unicodedata import normalize

import regex

_DECORATION = regex.compile(r"^[\p{P}\p{S}\s]+|(?<![\p{P}\p{S}\s])[\p{P}\p{S}\s]+$")


def matching_labels(answer: str, labels: Sequence[str]) -> list[str]:
    plain = _plain(answer)
    matches = [label for label in labels if _plain(label) == plain]
    if len(matches) > 1 or not plain:
        # Labels such as A and A+ differ only in what `_plain` removes.
        return sorted((label for label in matches if label in answer), key=len)[-1:]
    return matches


def _plain(text: str) -> str:
    return _DECORATION.sub("", normalize("NFKC", text)).casefold()
