from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.plain import alternate_turns, plain_answer, transcript

CALLS = (ToolCall("call_1", "weather", '{"city": "Oslo"}'), ToolCall("call_2", "time", "not json"))


def test_an_answer_holds_its_calls_without_their_ids():
    lines = 'Tool call: weather({"city": "Oslo"})\nTool call: time(not json)'
    assert plain_answer(Message("assistant", "", tool_calls=CALLS)) == lines
    assert plain_answer(Message("assistant", "One moment.", tool_calls=CALLS)) == f"One moment.\n{lines}"
    assert plain_answer(Message("assistant", " As logged.\n")) == " As logged.\n"


def test_a_transcript_shows_every_field():
    messages = (
        Message("user", "Is it cold?", name="ann"),
        Message("assistant", "", tool_calls=CALLS[:1]),
        Message("tool", "3 degrees", tool_call_id="call_1"),
    )
    assert transcript(Conversation(messages, '[{"name": "weather"}]')) == (
        'System:\nTools: [{"name": "weather"}]\n\n'
        "User:\nann: Is it cold?\n\n"
        'Assistant:\nTool call: weather({"city": "Oslo"})\n\n'
        "Tool:\n3 degrees\n\n"
        "Assistant:\n"
    )


def test_turns_alternate_and_the_user_opens():
    roles = ["system", "assistant", "user", "user", "assistant"]
    merged = alternate_turns(Conversation(tuple(map(Message, roles, "abcde"))))
    assert [(message.role, message.content) for message in merged.messages] == [
        ("system", "a"),
        ("user", ""),
        ("assistant", "b"),
        ("user", "c\n\nd"),
        ("assistant", "e"),
    ]
