"""From a logged snapshot to the prompt and the answer to explain."""

import json

from apportion.errors import RequestError
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.schema.snapshot import LoggedMessage, Snapshot


def read_conversation(snapshot: Snapshot) -> tuple[Conversation, Message | None]:
    """A final assistant message is the answer, and not part of the prompt."""
    messages = [_message(logged, index) for index, logged in enumerate(snapshot.messages or ())]
    messages += [Message(one.role, one.text) for turn in snapshot.turns or () for one in turn.messages]
    answer = messages.pop() if messages and messages[-1].role == "assistant" else None
    if answer and not (answer.content.strip() or answer.tool_calls):
        raise RequestError(
            f"snapshot.messages.{len(messages)}" if snapshot.messages else "snapshot.turns",
            "the final assistant message is empty; give its text, or remove it to explain a generated answer",
        )
    tools = json.dumps(snapshot.tools, ensure_ascii=False) if snapshot.tools else None
    return Conversation(tuple(messages), tools), answer


def ignored_keys(snapshot: Snapshot) -> list[str]:
    """Keys that hold something and are not sent to the model."""
    turns = snapshot.turns or []
    holders = [
        snapshot,
        *(snapshot.messages or ()),
        *turns,
        *(one for turn in turns for one in turn.messages),
    ]
    return sorted({key for holder in holders for key in holder.ignored_keys()})


def characters(conversation: Conversation) -> int:
    calls = [call for message in conversation.messages for call in message.tool_calls]
    in_messages = sum(len(message.content) + len(message.name or "") for message in conversation.messages)
    return (
        in_messages + sum(len(call.name + call.arguments) for call in calls) + len(conversation.tools or "")
    )


def _message(logged: LoggedMessage, index: int) -> Message:
    calls = []
    for position, call in enumerate(logged.tool_calls or ()):
        arguments = call.function.arguments
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        calls.append(ToolCall(call.id or f"call_{index}_{position}", call.function.name, text))
    return Message(logged.role, logged.text, logged.name, tuple(calls), logged.tool_call_id)
