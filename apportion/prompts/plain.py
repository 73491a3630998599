"""Plain-text forms for the parts of a conversation that a model's chat template cannot show."""

from collections.abc import Callable
from itertools import groupby

from apportion.prompts.conversation import Conversation, Message

ANSWER_HEADING = "Assistant:\n"
PLAIN_CALL = "Tool call: "


def plain_answer(message: Message) -> str:
    """The content, then one line for each tool call. Call ids are random, so they are left out."""
    calls = [f"{PLAIN_CALL}{call.name}({call.arguments})" for call in message.tool_calls]
    return _join("\n", message.content, *calls)


def transcript(conversation: Conversation) -> str:
    """The whole prompt for a model without a chat template. It ends where the answer starts."""
    if conversation.continuation:
        return conversation.messages[0].content
    messages = inline_names(inline_calls(inline_tools(conversation))).messages
    turns = [f"{message.role.capitalize()}:\n{message.content}\n\n" for message in messages]
    return "".join(turns) + ANSWER_HEADING


def inline_tools(conversation: Conversation) -> Conversation:
    """The tool definitions close the leading system message, or form one."""
    if conversation.tools is None:
        return conversation
    messages = conversation.messages
    if not messages or messages[0].role not in ("system", "developer"):
        messages = (Message("system", ""), *messages)
    content = _join("\n\n", messages[0].content, f"Tools: {conversation.tools}")
    return Conversation((messages[0].with_content(content), *messages[1:]))


def inline_calls(conversation: Conversation) -> Conversation:
    return _each(conversation, lambda m: m.with_content(plain_answer(m))._replace(tool_calls=()))


def inline_names(conversation: Conversation) -> Conversation:
    return _each(
        conversation, lambda m: m.with_content(f"{m.name}: {m.content}")._replace(name=None) if m.name else m
    )


def developer_as_system(conversation: Conversation) -> Conversation:
    return _each(conversation, lambda m: m._replace(role="system") if m.role == "developer" else m)


def tool_as_user(conversation: Conversation) -> Conversation:
    return _each(conversation, lambda m: _as_user(m, "Tool result") if m.role == "tool" else m)


def system_as_user(conversation: Conversation) -> Conversation:
    return _each(conversation, lambda m: _as_user(m, "System") if m.role == "system" else m)


def alternate_turns(conversation: Conversation) -> Conversation:
    """Neighbours of one role become one message, and the user speaks before the assistant does."""
    messages = []
    for role, group in groupby(inline_names(conversation).messages, lambda message: message.role):
        run = list(group)
        if role == "tool":
            messages += run
            continue
        if role == "assistant" and all(message.role == "system" for message in messages):
            messages.append(Message("user", ""))
        calls = tuple(call for message in run for call in message.tool_calls)
        messages.append(Message(role, _join("\n\n", *(message.content for message in run)), tool_calls=calls))
    return conversation._replace(messages=tuple(messages))


def single_turn(conversation: Conversation) -> Conversation:
    """The transcript as one user message, which every chat template accepts."""
    return Conversation((Message("user", transcript(conversation)),))


def _each(conversation: Conversation, change: Callable[[Message], Message]) -> Conversation:
    return conversation._replace(messages=tuple(map(change, conversation.messages)))


def _as_user(message: Message, label: str) -> Message:
    return Message("user", f"{label}: {message.content}", message.name)


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))
