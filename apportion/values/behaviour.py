"""Value functions that ask whether a generated reply shows a behaviour, whatever its words."""

from unicodedata import normalize

from apportion.answers.calls import calls_tool
from apportion.values.base import Context, Payoffs

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def match(context: Context) -> Payoffs:
    """1 if the reply holds the text or calls the tool, and otherwise 0."""
    if tool := context.options.tool:
        opening = context.explained.answer.get("call_opening")
        return lambda outputs: [float(calls_tool(output["text"], tool, opening)) for output in outputs]
    wanted = _folded(context.options.text or "")
    return lambda outputs: [float(wanted in _folded(output["text"])) for output in outputs]


def judge(context: Context) -> Payoffs:
    """How likely the judge is to answer the question with yes."""
    ask, question = context.judge, context.options.question or ""
    assert ask, "a job with a question has a judge"
    return lambda outputs: ask(question, [output["text"].strip() for output in outputs])


def _folded(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES).split())
