"""Whatever the structure and the division, markup holds in every coalition."""

import ast
import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from apportion import RequestError
from apportion.prompts.absence import Renderer
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.outline import Outline
from apportion.prompts.partitions import divide
from apportion.prompts.parts import parts_of
from apportion.prompts.players import labels_of, player_of, texts_of
from apportion.schema.config import Explanation

PHRASES = [
    "It is late today. ", "Go home now! ", "why ",
    "水壶坏了。", "\n", "\n\n", "\r\n", "\\", "\\n", '"', "'", ",",
    ":", "é", "😀", "[1] ",
    "# ", "- ", "**", "```\n", "| a |\n|---|\n", '"""', "{", "]", "Context: ",
    "a long run of words " * 16,
]  # fmt: skip
prose = st.lists(st.sampled_from(PHRASES), max_size=6).map("".join)
keys = st.sampled_from(["id", "text", "question", "description", "a, b", 'x"y', ""])


def containers(values):
    return st.lists(values, max_size=4) | st.dictionaries(keys, values, max_size=4)


scalars = st.none() | st.booleans() | st.integers(-99, 99) | st.just(1e-7) | prose | st.text(max_size=4)
values = st.recursive(
    scalars, lambda inner: containers(inner) | containers(inner).map(json.dumps), max_leaves=10
)
styles = st.fixed_dictionaries(
    {"indent": st.sampled_from([None, 2]), "ensure_ascii": st.booleans()},
    optional={"separators": st.just((",", ":"))},
)


def element(children):
    names = st.sampled_from(["doc", "b", "item", "question", "tr", "source"])
    attributes = st.sampled_from(["", ' id="1"', ' title="A. B > c"'])
    parts = st.tuples(names, attributes, st.lists(children, max_size=4).map("".join))
    return parts.map(lambda one: f"<{one[0]}{one[1]}>{one[2]}</{one[0]}>")


tagged = st.recursive(prose | st.sampled_from(["<br/>", '<img alt="a b. C"/>', '{"a": "B c. D e"}']), element)
divisions = st.sampled_from([None, "tokens", "sentences", "passages", "paragraphs", "documents"])
policies = st.sampled_from(["delete", "pad", "neutral"])
quickly = settings(max_examples=100, derandomize=True, deadline=None)


def prompts(conversation, policy, seed, **asked):
    """Some coalitions' prompts, after checking what holds for every division."""
    try:
        division = divide(conversation, Explanation(**asked), 2000, affordable=2 + seed % 8)
    except RequestError as error:
        assume(
            not re.search("nothing to attribute|only markup|only whitespace|needs its name", error.message)
        )
        raise
    texts, labels = texts_of(conversation), labels_of(conversation, division.players)
    for label, player in zip(labels, division.players, strict=True):
        assert player_of(label) == player
        assert label.text == " … ".join(texts[one.source][one.start : one.end] for one in player.spans)
        assert label.text.strip()
    everything = [*division.players, *division.fixed]
    if seed % 2:
        # As in a zoom: some players give way to their parts.
        parts = parts_of(Outline(conversation, "en"), everything[::2], most=5)
        zoomed = zip(everything[::2], parts, strict=True)
        everything = [*everything[1::2], *(part for one, its in zoomed for part in its or [one])]
    spans = sorted((span for one in everything for span in one.spans), key=lambda span: span.position())
    assert all(a.source != b.source or a.end <= b.start for a, b in pairwise(spans))

    coalitions = np.random.default_rng(seed).random((8, len(everything))) < np.linspace(0, 1, 8)[:, None]
    renderer = Renderer(conversation, everything, policy)
    *some, full = renderer.render(coalitions)
    assert full == conversation == renderer.marked(lambda _, text: text)
    return some


def agent_log(text, arguments="{}", description=None):
    tool = {"name": "find", "description": description, "parameters": {"q": {"description": description}}}
    tools = [{"type": "function", "function": tool}] * 2
    call = Message("assistant", "", tool_calls=(ToolCall("1", "find", arguments),))
    return Conversation((Message("user", text), call, Message("tool", text)), json.dumps(tools))


def is_container(text):
    return text == "null" or isinstance(json.loads(text), list | dict)


def check_json(prompt):
    asked, call, result = prompt.messages
    assert all(is_container(one.content) for one in (asked, result))
    assert isinstance(json.loads(call.tool_calls[0].arguments), dict)
    assert prompt.tools is None or {one["function"]["name"] for one in json.loads(prompt.tools)} == {"find"}


@quickly
@given(containers(values), styles, prose, divisions, policies, st.integers(0, 99))
def test_any_json_parses_in_every_coalition(value, style, description, name, policy, seed):
    log = agent_log(json.dumps(value, **style), json.dumps({"value": value}, **style), description)
    for prompt in prompts(log, policy, seed, players=name, keep_tools=False):
        check_json(prompt)


@quickly
@given(containers(values), divisions, policies, st.integers(0, 99))
def test_json_inside_a_string_parses_too(value, name, policy, seed):
    text = json.dumps({"result": json.dumps(value, indent=1), "printed": "x"})
    for prompt in prompts(Conversation((Message("tool", text),)), policy, seed, players=name):
        result = json.loads(prompt.messages[0].content).get("result") or "[]"
        assert is_container(result)


@quickly
@given(containers(values).filter(bool), divisions, st.integers(0, 99))
def test_a_printed_python_value_stays_one(value, name, seed):
    for prompt in prompts(Conversation((Message("tool", repr(value)),)), "delete", seed, players=name):
        assert type(ast.literal_eval(prompt.messages[0].content)) is type(value)


@quickly
@given(st.lists(tagged, min_size=1, max_size=3), divisions, policies, st.integers(0, 99))
def test_any_tags_balance_in_every_coalition(parts, name, policy, seed):
    text = "".join(parts)
    assume("]]>" not in text)
    for prompt in prompts(Conversation((Message("user", text),)), policy, seed, players=name):
        ElementTree.fromstring(f"<all>{prompt.messages[0].content}</all>")


@quickly
@given(containers(values), styles, tagged.map("<all>{}</all>".format), policies, st.data())
def test_no_span_breaks_markup(value, style, tags, policy, data):
    for text, read in ((json.dumps(value, **style), json.loads), (tags, ElementTree.fromstring)):
        start = data.draw(st.integers(1, len(text) - 1))
        spans = [{"start": start, "end": data.draw(st.integers(start + 1, len(text)))}]
        for prompt in prompts(Conversation((Message("user", text),)), policy, start, spans=spans):
            read(prompt.messages[0].content)
