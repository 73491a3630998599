"""Every coalition gets an answer from a server that is strict about its requests."""

import re

import pytest

from apportion import BackendError
from apportion.prompts.conversation import Conversation, Message, ToolCall
from tests.backends.api_jobs import declared, job, keyword
from tests.backends.fake_server import completion, serving
from tests.engine.builders import assistant


def strict(objection, respond=keyword):
    def checked(body):
        said = objection(body)
        return (400, {"error": {"message": said}}) if said else respond(body)

    return serving(checked)


def blank(body):
    if any(message["content"] is not None and not message["content"].strip() for message in body["messages"]):
        return "messages: text content blocks must contain non-whitespace text"


def unpaired(body):
    waiting, seen = [], set()
    for message in [*body["messages"], {"role": "user"}]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "messages with role 'tool' must be a response to a preceding message with 'tool_calls'"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return "a message with 'tool_calls' must be followed by tool messages responding to each"
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        if seen & set(waiting) or not all(re.fullmatch(r"[a-zA-Z0-9]{9}", one) for one in waiting):
            return "Tool call id must be unique, and 9 letters or digits"
        seen.update(waiting)


def signatures(body):
    calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
    return [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in calls]


def sent(objection, *messages):
    """The bodies that it took to get the same prompt answered twice."""
    with strict(objection, lambda body: completion("ok")) as server:
        model = declared(server, concurrency=1).models[0].load()
        prompts = [Conversation(messages, tools="[]")] * 2
        assert [one.text for chunk in model.generate(prompts, 5) for _, one in chunk] == ["ok", "ok"]
    assert not any("tools" in body for body in server.bodies)
    return server.bodies, model.usage()


def calling(*calls):
    return Message("assistant", "", tool_calls=calls)


def test_emptied_messages_get_a_placeholder_only_where_the_server_objects():
    messages = ({"role": "system", "content": "Hi"}, "refund", assistant("yes"))
    with strict(blank) as server:
        assert job(server, *messages, players="tokens").values == pytest.approx([0, 1])
    bodies, usage = sent(blank, Message("system", " \n"), Message("user", "Hi"))
    assert [body["messages"][0]["content"] for body in bodies] == [" \n", "_", "_"]
    assert usage["calls_with_placeholder"] == usage["calls"] == 2


def test_calls_whose_definitions_are_all_absent_get_a_dummy_tool():
    said = "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    prompt = Conversation((calling(ToolCall("a", "price", "{}")), Message("tool", "3", tool_call_id="a")))
    with strict(lambda body: None if "tools" in body else said, lambda body: completion("ok")) as server:
        model = declared(server).models[0].load()
        assert [one.text for chunk in model.generate([prompt], 5) for _, one in chunk] == ["ok"]
    rejected, amended = server.bodies
    assert amended["messages"] == rejected["messages"]
    assert [tool["function"]["name"] for tool in amended["tools"]] == ["none"]


def test_calls_and_results_are_paired_for_a_server_that_insists():
    bodies, _ = sent(
        lambda body: unpaired(body) or blank(body),
        Message("tool", "stray"),
        calling(ToolCall("a", "price", "{}"), ToolCall("b", "stock", "{}")),
        Message("tool", "3 left", tool_call_id="b"),
        calling(ToolCall("a", "price", "{}")),
        Message("tool", "", tool_call_id="a"),
    )
    assert len(bodies) == 4
    assert [(one["role"], one["content"], one.get("tool_call_id")) for one in bodies[-1]["messages"]] == [
        ("user", "Tool result: stray", None),
        ("assistant", None, None),
        ("tool", "_", "call00000"),
        ("tool", "3 left", "call00001"),
        ("assistant", None, None),
        ("tool", "_", "call00002"),
    ]


def unsigned(body):
    return None in signatures(body) and "Function call is missing a thought_signature"


def signed(body):
    return any(signatures(body)) and "Extra inputs are not permitted: extra_content.google.thought_signature"


@pytest.mark.parametrize(
    ("objection", "logged", "expected"),
    [
        (unsigned, "c2ln", ["c2ln", "c2ln"]),
        (unsigned, None, [None, *["skip_thought_signature_validator"] * 2]),
        (signed, "c2ln", ["c2ln", None, None]),
    ],
)
def test_a_thought_signature_is_sent_back_made_up_or_left_out(objection, logged, expected):
    bodies, _ = sent(
        objection, calling(ToolCall("a", "stock", "{}", logged)), Message("tool", "3", tool_call_id="a")
    )
    assert [signature for body in bodies for signature in signatures(body)] == expected


def test_a_reasoning_model_is_greedy_and_limited_unless_its_server_objects():
    def like_ollama(body):
        return (
            keyword(body) if body.get("temperature") == 0 and body.get("max_tokens") else completion("random")
        )

    def like_openai(body):
        return {"max_tokens", "temperature"} & set(body) and "Unsupported parameter: 'max_tokens'"

    model = {"reasoning": True, "concurrency": 1}
    with serving(like_ollama) as server:
        assert job(server, "a refund", assistant("yes"), model=model).values == pytest.approx([0, 1])
    with strict(like_openai) as server:
        assert job(server, "a refund", assistant("yes"), model=model).values == pytest.approx([0, 1])
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, *[4160] * 4]


def test_an_objection_that_no_amendment_meets_fails_with_the_servers_words():
    with pytest.raises(BackendError, match="Too long"):
        sent(lambda body: "Too long.", Message("user", ""))
