"""Where images and audio stand in a prompt, and their form for an OpenAI-compatible server."""

from itertools import groupby
from typing import Any

from apportion.prompts.conversation import Conversation, Medium, Message, Text


def media_in_user_turns(conversation: Conversation) -> Conversation:
    """Servers and templates take media only from the user.

    Any other message keeps a word in their place, and they follow it and the tool results that belong to it.
    """
    messages: list[Message] = []
    moved: list[Medium] = []
    for message, following in zip(conversation.messages, [*conversation.messages[1:], None], strict=True):
        if message.role != "user" and message.media:
            moved += message.media
            words = (one.text if isinstance(one, Text) else f"[{one.file.kind}]" for one in message.parts)
            message = message.with_content("\n".join(words))
        messages.append(message)
        if moved and not (following and following.role == "tool"):
            messages.append(Message("user", tuple(moved)))
            moved = []
    return conversation._replace(messages=tuple(messages))


def openai_parts(message: Message) -> list[dict[str, Any]]:
    """Always inline, so that the server has nothing to fetch. Some reject a part with a blank text."""
    parts: list[dict[str, Any]] = []
    for is_text, run in groupby(message.parts, lambda part: isinstance(part, Text)):
        if not is_text:
            parts += [_openai_part(one) for one in run if isinstance(one, Medium)]
        elif (text := "\n".join(one.text for one in run)).strip():
            parts.append({"type": "text", "text": text})
    return parts


def _openai_part(medium: Medium) -> dict[str, Any]:
    media_type, data = medium.file.as_base64(medium.hidden)
    if medium.file.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    detail = {"detail": medium.detail} if medium.detail else {}
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}", **detail}}
