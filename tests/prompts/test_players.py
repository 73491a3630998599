import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apportion.prompts.absence import Renderer
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.partitions import divide as divide_conversation
from apportion.prompts.players import labels_of
from apportion.schema.config import Explanation
from tests.engine.builders import assistant, chat, plan, players, refusal, user

AWKWARD = [
    *" \n\t\r\x1c\x85\u00a0\u2028\u3000.!?。「」\"'(",
    "\r\n",
    "\n\n",
    "Dr. ",
    "水壶",
    "สวัสดี",
    "👩‍👩‍👧",
    "e\u0301",
    "שלום",
    "1. ",
]
texts = st.lists(st.one_of(st.text(max_size=6), st.sampled_from(AWKWARD)), max_size=14).map("".join)
policies = st.sampled_from(["delete", "pad", "neutral"])


def partition(conversation, name, **settings):
    return divide_conversation(conversation, Explanation(players=name, **settings), 1000, 1000).players


def divide(contents, name, **settings):
    conversation = Conversation(tuple(Message("user", content) for content in contents))
    return conversation, partition(conversation, name, **settings)


def said(texts):
    """Lines of mere punctuation are markup."""
    return [character for text in texts for character in text if character.isalnum()]


def rendered(text, present, name="tokens", policy="delete", **settings):
    conversation, found = divide([text], name, **settings)
    (prompt,) = Renderer(conversation, found, policy).render(np.array([present], dtype=bool))
    return prompt.messages[0].content


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(texts, min_size=1, max_size=3),
    st.sampled_from(["tokens", "sentences", "paragraphs", "messages"]),
    policies,
    st.randoms(),
)
def test_any_text_is_divided_without_loss(contents, name, policy, random):
    contents = [*contents, "end"]
    conversation, found = divide(contents, name)
    labels = labels_of(conversation, found)
    for one in labels:
        selected = [contents[one.message_index][span.start : span.end] for span in one.spans or [one]]
        assert " … ".join(selected) == one.text == one.text.strip() != ""
    assert said(one.text for one in labels) == said(contents)

    some = [random.random() < 0.5 for _ in found]
    coalitions = np.array([[True] * len(found), [False] * len(found), some])
    full, empty, partial = Renderer(conversation, found, policy).render(coalitions)
    assert full == conversation
    assert len(empty.messages) == len(contents)
    if policy == "delete":
        kept = [one.text for one, present in zip(labels, some, strict=True) if present]
        assert said(message.content for message in partial.messages) == said(kept)
        assert not said(message.content for message in empty.messages)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(texts, texts, texts, policies)
def test_any_span_selects_its_text_and_leaves_the_rest(before, inside, after, policy):
    inside += "x"
    text = before + inside + after
    spans = [{"start": len(before), "end": len(before + inside)}]
    conversation, (player,) = divide([text], "spans", spans=spans)
    assert labels_of(conversation, [player])[0].text == inside
    assert rendered(text, [True], "spans", policy, spans=spans) == text
    assert "".join(rendered(text, [False], "spans", spans=spans).split()) == "".join((before + after).split())


@pytest.mark.parametrize(
    ("text", "present", "expected"),
    [
        ("a b c", [1, 0, 1], "a c"),
        ("a b c", [0, 1, 0], "b"),
        ("a b\nc", [1, 0, 1], "a\nc"),
        ("a\nb c", [1, 0, 1], "a\nc"),
        ("a\r\n\r\nb\r\nc", [1, 0, 1], "a\r\n\r\nc"),
        ("if:\n    b\nc", [1, 0, 1], "if:\nc"),
        (" a b\n", [0, 0], ""),
        ("我想退款因为", [1, 0, 1], "我想因为"),
    ],
)
def test_delete_keeps_one_separator(text, present, expected):
    assert rendered(text, present) == expected


def test_pad_keeps_the_word_count_and_neutral_does_not():
    assert rendered("Go home now. Stay.", [0, 1], "sentences", "pad") == "_ _ _ Stay."
    assert rendered("Go home now. Stay.", [0, 1], "sentences", "neutral") == "something Stay."


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("tokens", "Send 9£ 📦 today, 👨‍👩‍👦 ok", ["Send", "9£", "📦", "today,", "👨‍👩‍👦", "ok"]),
        ("tokens", "😀退款，「水壶」iPhone-15坏", ["😀退款，", "「水壶」", "iPhone-15", "坏"]),
        ("tokens", "ฉันรักแมว", ["ฉัน", "รัก", "แมว"]),
        ("tokens", "환불 받고 싶어요", ["환불", "받고", "싶어요"]),
        (
            "sentences",
            "Mr. Lee owes $2.50, i.e. little. Pay up!",
            ["Mr. Lee owes $2.50, i.e. little.", "Pay up!"],
        ),
        ("sentences", "下雨了。带伞！好吗？", ["下雨了。", "带伞！", "好吗？"]),
        ("sentences", "Steps\n1. Open it\n2. Shut it\na) Go", ["Steps", "1. Open it", "2. Shut it", "a) Go"]),
        ("sentences", "A line that was\r\nwrapped. Next.", ["A line that was\r\nwrapped.", "Next."]),
        ("sentences", "first fact.\nsecond fact.\nthird", ["first fact.", "second fact.", "third"]),
        ("paragraphs", "One\n. Two", ["One\n. Two"]),
        ("paragraphs", "One.\r\nTwo.\r\n \r\nThree.", ["One.\r\nTwo.", "Three."]),
    ],
)
def test_partitions(name, text, expected):
    assert players(chat(text, players=name)) == expected


def test_default_is_words_up_to_64_then_sentences():
    assert len(players(chat("Say it. " * 32))) == 64
    assert len(players(chat("Say it. " * 32 + "Now.", keep_question=False))) == 33


def test_roles_limit_the_players():
    request = chat({"role": "system", "content": "Be brief."}, "Why not?", roles=["user"])
    assert players(request) == ["Why", "not?"]


def test_spans_with_one_name_form_one_player():
    spans = [
        {"name": "city", "quote": "Oslo", "occurrence": 1},
        {"quote": "cold"},
        {"name": "city", "message_index": 0, "start": 0, "end": 4},
    ]
    city, cold = plan(chat("Oslo is cold.", assistant("Yes."), "Visit Oslo?", spans=spans)).summary().players
    assert [(span.message_index, span.start, span.end) for span in city.spans] == [(0, 0, 4), (2, 6, 10)]
    assert (city.name, city.start, city.message_index) == ("city", None, None)
    assert (cold.text, cold.start, cold.end, cold.spans) == ("cold", 8, 12, None)


@pytest.mark.parametrize(
    ("spans", "field", "says"),
    [
        ([{"quote": "a"}], "spans.0.quote", "more than once"),
        ([{"quote": "z"}], "spans.0.quote", "not in the text"),
        ([{"quote": "a b"}, {"quote": "b a"}], "spans.1", "overlaps"),
        ([{"start": 2, "end": 9}], "spans.0", "code points"),
        ([{"start": 1, "end": 2}], "spans.0", "whitespace"),
        ([{"quote": "b", "message_index": 1}], "spans.0.message_index", "final answer"),
    ],
)
def test_unclear_spans_are_refused(spans, field, says):
    error = refusal(chat(user("a b a"), assistant("b"), spans=spans))
    assert error.field == f"config.explanation.{field}"
    assert says in error.message


@pytest.mark.parametrize("name", ["tokens", "messages"])
def test_a_tool_reply_always_keeps_its_call(name):
    call = ToolCall("c7", "weather", '{"city": "Oslo"}')
    conversation = Conversation(
        (Message("assistant", "Checking.", tool_calls=(call,)), Message("tool", "Snow", tool_call_id="c7"))
    )
    found = partition(conversation, name)
    (empty,) = Renderer(conversation, found, "delete").render(np.zeros((1, len(found)), dtype=bool))
    assert empty.messages == (
        Message("assistant", "", tool_calls=(ToolCall("c7", "weather", "{}"),)),
        Message("tool", "", tool_call_id="c7"),
    )
