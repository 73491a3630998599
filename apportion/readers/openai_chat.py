"""OpenAI's chat completions and completions, with what compatible servers add."""

from collections.abc import Iterator

from apportion.prompts.conversation import Text, ToolCall
from apportion.readers.media import read_medium
from apportion.readers.node import Node
from apportion.readers.pieces import (
    BlockReaders,
    Content,
    Entry,
    Slot,
    Slots,
    Thought,
    role_of,
    tool_call,
)

# DeepSeek and vLLM, OpenRouter, Ollama, Cohere.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")


def slots(log: Node) -> Slots:
    yield Slot.MODEL, log.take("model")
    yield Slot.MESSAGES, log.take("messages")
    yield Slot.TOOLS, log.take("tools")
    yield Slot.TOOLS, log.take("functions")
    yield Slot.SCHEMA, log.take("response_format").take("json_schema").take("schema")
    yield Slot.COMPLETION, log.take("completion")
    if not isinstance(log.get("prompt"), dict):
        yield Slot.PROMPT, log.take("prompt")
    if choices := log.take("choices"):
        answers = [_answer(choice) for choice in choices.items()]
        completes = any(answer.path[-1] == "text" for answer in answers)
        yield Slot.COMPLETION if completes else Slot.ANSWER, choices.holding(answers)


def _answer(choice: Node) -> Node:
    if answer := choice.take("message", "text"):
        return answer
    if choice.has("delta"):
        raise choice.error("this is a chunk of a stream; join the chunks into one `message`")
    raise choice.error("this choice has no `message`; add it, or remove the response to generate an answer")


def entry(message: Node) -> Entry | None:
    return entry_as(role_of(message.take("role")), message) if message.has("role") else None


def entry_as(role: str, message: Node) -> Entry:
    """Anthropic's and LangChain's messages have these keys too, or some of them."""
    content, kwargs = message.take("content"), message.take("additional_kwargs")
    message.skip("type", "id", "status", "phase", "annotations", "citations", "cache_control")
    # Ollama shows a message's images before its text.
    images = [read_medium(one, "image") for one in message.take("images").items()]
    parts = [*_thoughts(message, kwargs), *images, content, *_refusal(message, kwargs)]
    # LangChain lists again the calls that are blocks of the content.
    in_content = {block.take("call_id", "id").as_text() for block in content.objects() if block.has("name")}
    calls = [call for call in _calls(message, kwargs) if call.id not in in_content]
    name, call_id = message.take("name", "tool_name").label(), message.take("tool_call_id").label()
    return Entry(role, message, [*parts, *calls], name, call_id, runs_on=is_cited(content))


def is_cited(content: Node) -> bool:
    """Anthropic cuts a text into blocks where its citations start and end."""
    return any(block.get("citations") for block in content.objects())


def _thoughts(*holders: Node) -> list[Content]:
    found = [holder.take(key) for holder in holders for key in _REASONING_KEYS]
    texts = [one.value for one in found if isinstance(one.value, str) and one.value]
    return [Thought(text) for text in dict.fromkeys(texts)]


def _refusal(message: Node, kwargs: Node) -> list[Content]:
    refusal = (message.take("refusal") or kwargs.take("refusal")).label()
    return [Text(refusal)] if refusal else []


def _calls(message: Node, kwargs: Node) -> Iterator[ToolCall]:
    signatures = kwargs.take("__gemini_function_call_thought_signatures__")
    for holder in (message, kwargs):
        keys = ("tool_calls", "invalid_tool_calls", "function_call")
        lists = [found.decoded() for key in keys if not (found := holder.take(key)).blank]
        for call in (read_call(one) for calls in lists for one in calls.items()):
            yield call._replace(signature=call.signature or signatures.take(call.id).label())
        if lists:
            return


def read_call(call: Node) -> ToolCall:
    function = call.take("function", "custom") or call
    signature = call.take("extra_content").take("google").take("thought_signature").label()
    arguments = function.take("arguments", "args", "input", "parameters")
    return tool_call(call.take("call_id", "id"), function.take("name"), arguments, signature)


BLOCKS: BlockReaders = {
    "text": lambda block: [Text(block.take("text", "content").text())],
    "refusal": lambda block: [Text(block.take("refusal").text())],
}
