"""Every format gives the same job, and no log ends in anything but a job or a clear refusal."""

import json
import random
from functools import cache

import pytest

from apportion import RequestError, explain
from apportion.readers.log import read_log
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from tests.engine.builders import MOCK, plan
from tests.readers.formats import ANSWER, CHAT, FORMATS, MODEL, QUESTION, RESULT, SYSTEM


def read(body):
    return read_log(parse(Request, body).snapshot)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_conversation_wrapped_or_bare(name):
    expected = read(CHAT)
    assert [message.role for message in expected.prompt.messages] == ["system", "user", "assistant", "tool"]
    for body in ({"snapshot": FORMATS[name]}, FORMATS[name], [FORMATS[name]]):
        log = read(json.dumps(body))
        assert (log.prompt, log.answer.content, log.author) == (expected.prompt, ANSWER, MODEL)


@cache
def players_and_values(name):
    settings = {"players": "messages", "roles": ["system", "tool"]}
    result = explain({"snapshot": FORMATS.get(name, CHAT), "config": {"explanation": settings}})
    return result.labels, result.values


@pytest.mark.parametrize("name", ["anthropic", "gemini rest"])
def test_the_real_model_gives_the_same_values(name):
    (labels, values), expected = players_and_values(name), players_and_values("chat")
    assert labels == expected[0]
    assert values == pytest.approx(expected[1], abs=1e-4)
    assert labels[values.index(max(values))].text == RESULT


def test_each_format_gives_the_same_default_players():
    plans = [plan({"snapshot": log, "config": {"backend": MOCK}}) for log in (CHAT, *FORMATS.values())]
    assert all(one.summary().players == plans[0].summary().players for one in plans)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_log_is_read_or_refused(name):
    draw, text = random.Random(0), json.dumps(FORMATS[name])
    junk = [None, 7, 1.5, True, "", "x", "[1", "[[]]", [], [None], [7], [[]], {}, {"type": 3}, {"role": []}]
    refused = 0
    for _ in range(80):
        log = json.loads(text)
        holder, key = draw.choice(list(places(log)))
        holder[key] = draw.choice(junk)
        try:
            read(log).prompt.digest()
        except RequestError:
            refused += 1
    assert refused


# A response's other keys are the provider's, and are not checked.
@pytest.mark.parametrize("name", [name for name in FORMATS if name != "responses echoed"])
def test_text_under_a_misspelt_key_is_never_lost_in_silence(name):
    text = json.dumps(FORMATS[name])
    for position, (holder, key) in enumerate(places(json.loads(text))):
        if isinstance(key, str) and holder[key] in (SYSTEM, QUESTION, RESULT):
            log = json.loads(text)
            holder, key = list(places(log))[position]
            holder[f"{key}_"] = lost = holder.pop(key)
            try:
                found = read(log)
            except RequestError:
                continue
            kept = any(lost in message.content for message in found.prompt.messages)
            assert kept or f"{key}_" in found.ignored_keys, (key, lost)
