"""The engine's messages and figures, in the words that the pages use."""

import re

from markupsafe import Markup, escape

from apportion.display.numbers import Digits
from apportion.display.own_text import reveal

_PHRASES = {
    r"citations need the answer's scores.*": (
        "this way of scoring cannot find each claim's sources, which takes the probabilities of the answer's "
        "words; choose a model that gives them, or take `citations` out of the log's settings"
    ),
    r"String should match pattern \S+": "give a language's code, such as en or pt-BR",
    r"no declared model matches.*": "this model is not offered here for this input; choose another",
    r"several declared models match.*": "several models fit; choose one",
    r"choose larger players \(.*": "split the text into larger parts",
    r"use `sentences`": "split the text into sentences",
    r"nothing to attribute: the prompt has no players": "there is no text to explain the answer by",
    r"nothing to attribute: (?=no documents)": "",
    r"give one log a line, or `snapshots`": "give one log, or one on each line",
    r"the body is over": "this is over",
}
_WORDS = {
    "player": "part",
    "coalition": "combination",
    "evaluation": "combination",
    "payoff": "score",
    "snapshot": "log",
    "member": "conversation",
}
# What is quoted, a key's path and a list of keys must stay as the caller has to write them.
_WORD = re.compile(
    rf"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|\w+[._][\w.]*\w|the keys here are .*|\b({"|".join(_WORDS)})(?=s?\b)"""
)
_UNITS = [("day", 86_400), ("hour", 3600), ("minute", 60)]


def in_page_words(message: str) -> Markup:
    """As a sentence, with what stands in backticks as code."""
    for phrase, plainer in _PHRASES.items():
        message = re.sub(phrase, plainer, message)
    message = _WORD.sub(lambda found: _WORDS.get(found[1], found[0]), message)
    sentence = str(escape(reveal(f"{message[:1].upper()}{message[1:].rstrip('.')}.")))
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", sentence))


def duration(seconds: float) -> str:
    """No more exactly than an estimate deserves."""
    for unit, length in _UNITS:
        if seconds >= 1.5 * length:
            return f"about {seconds / length:,.0f} {unit}s"
    return f"about {5 * round(seconds / 5)} seconds" if seconds >= 5 else "a few seconds"


def price(amount: float) -> str:
    """To a hundredth, or to two digits if it is small."""
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else Digits(amount, significant=2).plain(amount)
