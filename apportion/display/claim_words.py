"""A claim and its support, in words."""

from apportion.schema.result import Citation

_WITHOUT_SOURCES = {
    "question": "It follows from the question, or from other text that is in every prompt.",
    "earlier_answer": "It repeats the answer's earlier words, which have no source in the prompt.",
}


def subject_of(citation: Citation) -> str:
    """What stands before the claim's text. Nothing for a sentence."""
    if citation.kind == "tool_argument":
        return f"{citation.tool}({citation.argument or 'arguments'}):"
    return "Tool:" if citation.kind == "tool_name" else ""


def remark_on(citation: Citation) -> str:
    """What its list of sources does not say."""
    if citation.sources:
        return "It repeats the answer's earlier words." if citation.support == "earlier_answer" else ""
    return _WITHOUT_SOURCES.get(citation.support or "", "No source in the prompt.")
