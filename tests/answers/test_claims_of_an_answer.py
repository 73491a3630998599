"""What is visible of an answer, and how it divides into claims."""

import json
import random

import pytest

from apportion.answers.claims import find_claims
from apportion.answers.explained import as_compared
from apportion.answers.reading import AnswerReader
from apportion.answers.visible import visible
from apportion.backends.chat_template import ChatTemplate
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.plain import plain_answer
from apportion.schema.config import ValueOptions

TOOLS = ("get", "get_order", "name", "call")
PROMPT = Conversation((Message("user", "Hi"),), json.dumps([{"function": {"name": one}} for one in TOOLS]))
CALL_FORMS = {
    "json": '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</tool_call>',
    "sorted": "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson(ensure_ascii=True, sort_keys=True) }}",
    "tags": "<function={{ f.name }}>{% for k, v in f.arguments.items() %}<parameter={{ k }}>\n{{ v }}\n"
    "</parameter>{% endfor %}</function>",
}


def writer(form):
    if form == "plain":
        return plain_answer
    calls = "{% for c in m.tool_calls %}{% set f = c.function %}" + CALL_FORMS[form] + "{% endfor %}"
    return ChatTemplate(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}" + calls + "¶{% endfor %}", {}
    ).answer


def calling(content, *calls):
    made = tuple(
        ToolCall("id", name, one if isinstance(one, str) else json.dumps(one)) for name, one in calls
    )
    return Message("assistant", content, tool_calls=made)


def read(message, write=plain_answer, logged=True):
    return AnswerReader(PROMPT, message if logged else None, (), False).read(write(message), write)


def claims(answer, most=100):
    found = find_claims(answer, "en", most)
    return [(one["kind"], one.get("argument"), answer["text"][one["start"] : one["end"]]) for one in found]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\r\n Yes \n", "Yes"),
        ("<think>\nHm.\n</think>\n\nYes", "Yes"),
        (" <thinking>a</thinking><thinking>b</thinking> Yes", "Yes"),
        ("[THINK]a[/THINK]Yes", "Yes"),
        ("The template opened it.\n</think>\n\nYes", "Yes"),
        ("<think>Cut off in the", "<think>Cut off in the"),
        ("<think>Only this.</think>\n", "<think>Only this.</think>"),
        ("Close it with </think> always.", "Close it with </think> always."),
        ("Like so:\n<think>\na\n</think>\nb", "Like so:\n<think>\na\n</think>\nb"),
    ],
)
def test_the_visible_part(text, shown):
    assert text[slice(*visible(text))] == shown


@pytest.mark.parametrize("form", ["plain", *CALL_FORMS])
def test_any_call_is_cited_by_its_name_and_each_argument(form):
    generator, write = random.Random(0), writer(form)
    values = ["42", 42, "get", "id", "a b", "é", 'say "id": 7', True, None, 1.5, [1, 2], {"id": 7}]
    for _ in range(40):
        calls = [
            (
                generator.choice(TOOLS),
                {key: generator.choice(values) for key in generator.sample(["to", "q"], k)},
            )
            for k in generator.choices(range(3), k=2)
        ]
        answer = read(calling("I will get it.", *calls), write)
        found = claims(answer)
        assert [text for kind, _, text in found if kind == "sentence"] == ["I will get it."]
        assert [text for kind, _, text in found if kind == "tool_name"] == [name for name, _ in calls]
        for call, (_, arguments) in zip(answer["calls"], calls, strict=True):
            assert call["arguments"].keys() == arguments.keys()
            for key, (start, end) in call["arguments"].items():
                text, value = answer["text"][start:end], arguments[key]
                assert (
                    text == str(value) or json.loads(f'"{text}"' if isinstance(value, str) else text) == value
                )
                assert key in answer["text"][start - 6 : start]


@pytest.mark.parametrize("form", ["plain", "json", "sorted"])
def test_a_generated_call_is_found_in_the_text_alone(form):
    answer = read(calling("", ("get_order", {"id": "A7"})), writer(form), logged=False)
    assert claims(answer) == [("tool_name", None, "get_order"), ("tool_argument", "id", "A7")]


def test_arguments_that_are_not_an_object_are_one_claim():
    assert claims(read(calling("", ("get", '{"id": 7')))) == [
        ("tool_name", None, "get"),
        ("tool_argument", "", '{"id": 7'),
    ]


def test_only_visible_words_are_claims():
    answer = read(Message("assistant", "<think>No. Not so.</think>\nIt is red.\n\n---\n\nIt is big."))
    assert [text for *_, text in claims(answer)] == ["It is red.", "It is big."]
    assert claims(read(Message("assistant", " 👍"))) == [("sentence", None, "👍")]


def test_too_many_sentences_are_joined_before_any_call_is():
    answer = read(calling("One. Two. Three. Four.", ("get", {"id": 7})))
    assert [text for *_, text in claims(answer, 4)] == ["One. Two.", "Three. Four.", "get", "7"]
    assert len(claims(answer, 1)) == 1


def test_a_foil_that_names_a_tool_is_a_call_of_it():
    def foil(message, text):
        explained = AnswerReader(PROMPT, message, (), False).explained(read(message, writer("json")))
        return explained.foil(ValueOptions(foil=text), "options").text

    assert foil(calling("", ("get_order", {"id": 7})), "get") == '<tool_call>\n{"name": "get",'
    assert foil(Message("assistant", "It is late."), "get") == '<tool_call>\n{"name": "get'
    assert foil(calling("", ("get_order", {})), "Sorry") == "Sorry"


def test_a_generated_answer_is_compared_without_its_reasoning():
    logged = read(Message("assistant", "Yes."))
    assert as_compared("<think>No?</think>\nYes.", logged) == "Yes."
    assert as_compared(" Yes.", {"text": "Yes.", "token_offsets": []}) == " Yes."
