"""Langfuse's generations and traces. `input` and `output` hold whatever the provider's format is."""

from apportion.readers.node import Node
from apportion.readers.pieces import Slot, Slots

_WRAPPERS = (
    *("role", "type", "content", "parts", "text", "message", "messages"),
    *("choices", "candidates", "generations", "output", "completion", "error"),
)


def slots(log: Node) -> Slots:
    # A trace, or a page of the API's list.
    listed = log.take("data" if log.has("meta") else "observations")
    observations = [one for one in listed.items() if one.kind.upper() == "GENERATION"]
    if observations:
        observations.sort(key=lambda one: str(one.get("startTime") or one.get("start_time")))
        yield Slot.CALLS, log.holding(observations)
    elif log.has("input") and log.has("traceId", "trace_id"):
        yield Slot.MODEL, log.take("model", "providedModelName", "provided_model_name")
        output = log.holding(log.get("output"))
        if log.kind.upper() == "GENERATION" and isinstance(output.value, dict) and not output.has(*_WRAPPERS):
            # Langfuse parses an answer that the model wrote as JSON.
            yield Slot.ANSWER, log.take("output").holding(output.as_text())
        # Integrations keep the rest of the request in either of these.
        for settings in (log.take("modelParameters", "model_parameters"), log.take("metadata")):
            settings = settings.decoded()
            yield Slot.TOOLS, settings.take("tools")
            yield Slot.SCHEMA, settings.take("response_format").decoded().take("json_schema").take("schema")


def is_tool_definition(message: Node) -> bool:
    """The LangChain integration appends each tool's definition to the input, as a message."""
    if message.get("role") != "tool" or message.has("tool_call_id"):
        return False
    content = message.holding(message.get("content"))
    return content.has("function") or (content.has("name") and content.has("parameters", "input_schema"))
