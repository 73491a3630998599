"""Retrieved documents, as Cohere, chat templates and LangChain give them, and the tags that they stand in."""

import re
from html import escape

from apportion.readers.langchain import fields_of
from apportion.readers.node import Node
from apportion.readers.pieces import Document

_TEXT_KEYS = ("text", "content", "page_content", "pageContent", "snippet", "contents", "body", "data")
_OWN_TAG = re.compile(r"<(?=/?documents?\b)", re.IGNORECASE)


def read_document(document: Node, number: int | None = None) -> Document:
    """Every field reaches the model: those that name the document in its tag, the others after its text."""
    document = fields_of(document)
    fields = {"id": document.holding(number)}
    if not isinstance(document.value, dict):
        fields["text"] = document
    if document.kind == "Document":
        document.skip("type")
    for key, field in document.unread().items():
        nested = key in ("data", "metadata") and isinstance(field.value, dict)
        for name, value in field.unread().items() if nested else [(key, field)]:
            fields[f"{key}.{name}" if nested and name in fields else name] = value
    if "doc_id" in fields and not document.has("id"):
        fields["id"] = fields.pop("doc_id")
    text = next((fields.pop(key).as_text() for key in _TEXT_KEYS if key in fields), None)
    names = {key: fields.pop(key) for key in ("id", "title", "source", "url") if key in fields}
    return Document(
        document.holding(text),
        {key: name.as_text() for key, name in names.items() if name},
        tuple(f"{key}: {field.as_text()}" for key, field in fields.items()),
    )


def tagged(document: Document, text: str) -> str:
    """A document's own text cannot close its tag or open another."""
    attributes = "".join(f' {key}="{escape(value)}"' for key, value in document.attributes.items() if value)
    body = _OWN_TAG.sub("&lt;", "\n".join(filter(None, [text, *document.fields])))
    return f"<document{attributes}>\n{body}\n</document>"
