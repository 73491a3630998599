"""A study's file, as people save it."""

import io
import json
import random
import tracemalloc

import pytest

from apportion import RequestError
from apportion.media.inline import SizeLimit
from apportion.studies import scanner
from apportion.studies.reading import StudyFile

CONFIG = {"backend": {"kind": "mock"}}
LOGS = [
    {"messages": [{"role": "user", "content": f"Où est\u2028le n° {i}? }}]"}], "seq": 1e21} for i in range(3)
]
BODIES = [{"snapshot": log} for log in LOGS]


def lines(values, between="\n", **options):
    return between.join(json.dumps(one, ensure_ascii=False, **options) for one in values)


def read(text, encoding="utf-8", **options):
    return StudyFile(io.BytesIO(text if isinstance(text, bytes) else text.encode(encoding)), **options)


FORMS = {
    "settings first": lines([{"config": CONFIG}, *LOGS]),
    "settings on each line": lines(log | {"config": CONFIG} for log in LOGS) + "\n",
    "bodies": lines(body | {"config": CONFIG} for body in BODIES),
    "blank lines and CRLF": "\r\n" + lines([{"config": CONFIG}, *LOGS], "\r\n \t\r\n") + "\r\n\r\n",
    "joined files with marks": lines([{"config": CONFIG}, *LOGS], "\n\ufeff"),
    "indented": lines([{"config": CONFIG}, *LOGS], indent=2),
    "one object": lines([{"snapshots": LOGS, "config": CONFIG}], indent=1),
    "settings before one object": lines([{"config": CONFIG}, {"snapshots": LOGS}], " "),
    "an array": lines([[log | {"config": CONFIG} for log in LOGS]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_encoding_gives_the_same_study_wherever_a_read_ends(form, monkeypatch):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        monkeypatch.setattr(scanner, "_READ_AT_ONCE", random.Random(form + encoding).randint(1, 40))
        file = read(FORMS[form], encoding)
        assert (file.settings, file.count) == ({"config": CONFIG}, 3)
        assert [entry.body for entry in file] == BODIES


def test_lists_of_messages_are_conversations():
    messages = [log["messages"] * 2 for log in LOGS]
    expected = [{"snapshot": {"messages": one}} for one in messages]
    for text in (lines(messages), lines([messages]), lines([{"snapshots": messages}])):
        assert [entry.body for entry in read(text)] == expected
    assert read(lines(messages[:1], indent=1)).count == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(LOGS[:2]) + '\n\n{"messages": [\n' + lines(LOGS), "line 4: not valid JSON"),
        (lines(LOGS)[:-9], "line 3: not valid JSON"),
        (lines(LOGS, ",\n"), "line 1: not valid JSON"),
        (lines([*LOGS, "hello"]), "line 4: use a JSON object"),
        (lines(LOGS) + '\n{"a": 1, "a": 2}', "line 4: the key 'a' stands twice"),
        ('{"snapshots": [], "snapshots": []}', "line 1: the key 'snapshots' stands twice"),
        (lines(LOGS) + "\n" + "[" * 5000, "line 4.*nested more than"),
        (lines(LOGS).encode() + b'\n{"prompt": "caf\xe9"}', "line 4: not UTF-8 text"),
        (lines(LOGS).encode("utf-16")[:-1], "not utf-16 text throughout"),
        (
            lines([{"config": CONFIG}, LOGS[0] | {"config": {"backend": {}}}]),
            "line 2: config: a study has one",
        ),
        (lines([{"snapshots": [LOGS[0], 7]}]), r"snapshots.1 \(line 1\): use a JSON object"),
        (lines([{"snapshots": LOGS[0]}]), "snapshots: use a list"),
        (lines([*LOGS, {"prompt": "x" * 9999}]), "line 4: this is over the limit of 9000"),
        (lines([dict.fromkeys("ab", "x" * 5000)]), "line 1: this is over the limit of 9000"),
        (lines([LOGS[0], [], LOGS[1]]), "line 2: there is no conversation"),
        (" \n", "there is no conversation"),
    ],
    ids=range(16),
)
def test_a_refusal_names_the_line_at_fault(text, message):
    with pytest.raises(RequestError, match=message):
        read(text, limit=SizeLimit(9000, 9000))


@pytest.mark.parametrize("form", [lines, lambda logs: json.dumps({"snapshots": logs})])
def test_a_conversations_images_have_a_limit_of_their_own(form):
    photo, limit = "/9j/" + "Ab3+" * 1500, SizeLimit(1000, 13_000)
    log = {"one": photo, "two": photo, "text": "x" * 900}
    assert read(form([log, log]), limit=limit).count == 2
    for more, cause in (({"three": photo}, "limit of 14000"), ({"more": "x" * 200}, "limit of 1000 ")):
        for logs in ([log | more, log], [log, log | more]):
            with pytest.raises(RequestError, match=cause):
                read(form(logs), limit=limit)


def test_one_object_of_many_conversations_is_read_in_flat_memory():
    body = io.BytesIO(json.dumps({"snapshots": [{"prompt": "x" * 4000}] * 1000}).encode())
    tracemalloc.start()
    count, peak = StudyFile(body).count, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < 500_000
