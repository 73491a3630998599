from apportion.prompts.conversation import Conversation, Message, Text, ToolCall


def test_the_digest_is_the_one_that_stored_ledgers_rest_on():
    call = ToolCall("c1", "f", '{"a": "é"}', signature="opaque")
    messages = (
        Message("user", (Text("a"), Text("b")), "ann"),
        Message("assistant", "", tool_calls=(call,)),
        Message("tool", "3", tool_call_id="c1"),
    )
    prompt = Conversation(messages, "[]")
    assert prompt.digest().hex()[:16] == "f35f34065d7eee2c"
    assert prompt._replace(continuation=True).digest() != prompt.digest()
