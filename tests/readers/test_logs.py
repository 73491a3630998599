"""What a log's parts become, and what is refused."""

import json

import pytest

from apportion import explain
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from tests.engine.builders import MOCK, assistant, plan, refusal, user
from tests.readers.formats import ANSWER, ANTHROPIC, CALL, CHAT, FORMATS, GENERATION, ITEMS, REMARK
from tests.readers.test_formats import read

HI = [user("hi")]
IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}


def contents(body):
    return [(message.role, message.content) for message in read(body).prompt.messages]


def blocks(*content, role="user"):
    return {"messages": [{"role": role, "content": list(content)}]}


@pytest.mark.parametrize(
    ("log", "field", "cause"),
    [
        ({"messages": [{"role": "user", "message": "hi"}]}, "messages.0", "has no content"),
        ({"messages": [{"role": "user", "content": "", "value": "hi"}]}, "messages.0", "`value`"),
        ({"messages": [{"role": "critic", "content": "hi"}]}, "messages.0.role", "use one of"),
        ({"messages": [user("hi") | {"tool_calls": [CALL]}]}, "messages.0", "only an assistant"),
        ({"messages": HI, "images": ["a.png"]}, "", "`images`"),
        ({"messages": HI * 10_001}, "messages", "at most 10000"),
        ({"messages": json.dumps(HI)[:-4]}, "messages", "cut off"),
        ({"messages": json.dumps([user("a\0")])}, "messages.0.content", "NUL"),
        ({"messages": [CHAT, CHAT]}, "messages.0", "one log at a time"),
        ({"messages": HI, "input": "other"}, "input", "keep one"),
        ({"messages": HI, "output": "Yes.", "response": "No."}, "response", "another answer"),
        ({"messages": HI, "response": {"error": {"code": 429}}}, "response", "no answer"),
        ({"messages": HI, "output": ""}, "output", "empty"),
        ({"messages": HI, "choices": []}, "choices", "empty"),
        ({"messages": HI, "choices": [{"delta": {"content": "Y"}}]}, "choices.0", "stream"),
        ({"messages": HI, "final": assistant("Yes.")}, "final", "would be lost"),
        ({"messages": HI, "botReply": "Yes."}, "botReply", "logged answer"),
        ({"messages": HI, "assistant_message": "Yes."}, "assistant_message", "logged answer"),
        ({"messages": HI, "text": "Yes."}, "text", "logged answer"),
        ({"prompt": "hi", "generation": "Yes."}, "generation", "logged answer"),
        ({"instruction": "Summarize.", "input": "At nine.", "output": "Nine."}, "", "`instruction`"),
        ({"messages": HI, "sources": ["Open at nine."]}, "", "name it `documents`"),
        ({"messages": HI, "explanation": {"players": "sentences"}}, "explanation", "`config.explanation`"),
        ({"messages": HI, "confg": {"backend": MOCK}}, "confg", "the request's `config`"),
        ({"messages": HI, "retrieved_docs": [{"text": "At nine."}]}, "", "name it `documents`"),
        ({"input": "hi", "output": {"answer": "No.", "context": ["At nine."]}}, "output", "`context`"),
        ({"input": "At nine.", "question": "When is it?"}, "", "`question`"),
        ({"input": "hi", "output": json.dumps([assistant("Yes.")])[:-3]}, "output", "cut off"),
        ({"messages": HI, "toolConfig": {"tools": [{"toolSpec": {}}]}}, "toolConfig", "would be lost"),
        ({"messages": [*HI, assistant("Yes.")], "answer": "No."}, "answer", "to 1 for that one, or to 2"),
        ({"messages": HI, "context": ["Open at nine."]}, "", "name it `documents`"),
        ({"messages": HI, "tools": [{"description": "x"}]}, "tools.0", "`name`"),
        ({"messages": HI, "answer_index": 0}, "answer_index", "role user"),
        (CHAT | {"answer_index": 5}, "answer_index", "such as 2, 4"),
        ({"input": "hi", "previous_response_id": "resp_1"}, "previous_response_id", "does not hold"),
        ({"input": "hi", "prompt": {"id": "pmpt_1"}}, "prompt", "stored prompt"),
        ({"input": [{"type": "item_reference", "id": "m"}]}, "input.0", "stored item"),
        ({"input": "hi", "output": [{"type": "web_search_call", "id": "w"}]}, "output.0", "`include`"),
        ({"contents": "hi", "config": {"cached_content": "c/1"}}, "config", "does not hold"),
        ({"contents": [{"parts": [{"inlineData": {"mimeType": "image/png"}}]}]}, "contents.0.parts.0", "png"),
        (blocks({"type": "tool_result", "content": [IMAGE]}), "messages.0.content.0.content.0", "cannot see"),
        (blocks({"type": "tool-call", "toolName": "f"}), "messages.0.content.0", "unknown type 'tool-call'"),
        (blocks({"type": "document", "source": {"type": "url"}}), "messages.0.content.0", "url document"),
        ({"prompt": "a", "completion": " b", "system": "c"}, "", "plain continuation"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{}]}]}]}, "", "no span holds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_by_name(log, field, cause):
    error = refusal({"snapshot": log})
    assert error.field == f"snapshot.{field}".removesuffix(".")
    assert cause in error.message


def test_answer_index_counts_the_logs_own_list_and_leaves_later_messages_unread():
    later = [{"role": "user", "content": [IMAGE]}]
    logs = [
        CHAT | {"answer_index": 2},
        ANTHROPIC | {"messages": ANTHROPIC["messages"] + later, "answer_index": 1},
        *(FORMATS["responses"] | {"answer_index": index} for index in (1, 2)),
    ]
    for log in map(read, logs):
        assert [message.role for message in log.prompt.messages] == ["system", "user"]
        assert (log.answer.content, [call.name for call in log.answer.tool_calls]) == (REMARK, ["stock"])


def test_a_log_that_ends_with_the_user_points_to_answer_index():
    log = {"messages": [user("Open?"), assistant("Yes."), user("Bye.")], "config": {"backend": MOCK}}
    result = explain(log)
    assert result.answer_source == "generated"
    assert any("`snapshot.answer_index` to 1" in note for note in result.notes)
    assert explain(log | {"answer_index": 1}).answer == "Yes."


def test_the_first_of_several_choices_is_explained_and_another_can_be_picked():
    answers = [assistant("Yes."), assistant("No.")]
    for reply in ({"choices": [{"message": one} for one in answers]}, {"output": answers}):
        log = read({"messages": HI, **reply})
        assert log.answer.content == "Yes."
        assert "2 choices" in log.notes[0]
        assert read({"messages": HI, **reply, "answer_index": 2}).answer.content == "No."


@pytest.mark.parametrize(
    "text", ['{"answer": "Yes", "sure": true}', '{"choices": ["a", "b"]}', '["a", "b"]', '{"role": "admin"}']
)
def test_json_that_a_user_or_a_model_wrote_stays_text(text):
    log = read({"input": text, "output": text})
    assert (log.prompt.messages[0].content, log.answer.content) == (text, text)


def test_an_answer_that_langfuse_parsed_is_json_again():
    assert (
        read(GENERATION | {"output": {"answer": "Yes", "n": 2}}).answer.content == '{"answer": "Yes", "n": 2}'
    )


def test_reasoning_that_was_sent_back_is_text_and_secret_reasoning_is_noted():
    shown = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Count them."}]}
    assert contents({"input": [ITEMS[0], shown, *ITEMS[1:]]})[1] == (
        "assistant",
        f"<think>\nCount them.\n</think>\n{REMARK}",
    )
    secret = {"type": "reasoning", "summary": [], "encrypted_content": "gAAA"}
    log = read({"input": [ITEMS[0], secret, *ITEMS[1:]], "output": ANSWER})
    assert log.prompt == read({"input": ITEMS}).prompt
    assert "secret" in log.notes[0]


def test_tools_that_the_provider_ran_are_part_of_the_prompt():
    search = {"type": "file_search_call", "id": "f", "queries": ["hours"], "results": [{"text": "At nine."}]}
    log = read({"input": "When?", "output": [search, {"type": "message", **assistant("Nine.")}]})
    _, asked, found = log.prompt.messages
    assert asked.tool_calls[0][:3] == ("f", "file_search", '{"queries": ["hours"]}')
    assert (found.tool_call_id, found.content, log.answer.content) == ("f", '[{"text": "At nine."}]', "Nine.")


def test_results_without_ids_find_their_calls_and_signatures_are_kept():
    calls = [{"functionCall": {"name": name}, "thoughtSignature": f"s{name}"} for name in "aab"]
    results = [{"functionResponse": {"name": name, "response": {"n": 1, "ok": True}}} for name in "baa"]
    log = {"contents": [{"role": "model", "parts": calls}, {"parts": [*results, {"text": "Go on."}]}]}
    asked, *answered, last = read(log).prompt.messages
    assert [call.signature for call in asked.tool_calls] == ["sa", "sa", "sb"]
    assert [one.tool_call_id for one in answered] == [asked.tool_calls[i].id for i in (2, 0, 1)]
    assert (answered[0].content, last.role, last.content) == ('{"n": 1, "ok": true}', "user", "Go on.")
    signed = CALL | {"extra_content": {"google": {"thought_signature": "s"}}}
    assert read([*HI, assistant(None) | {"tool_calls": [signed]}]).answer.tool_calls[0].signature == "s"


def test_long_lists_of_data_are_not_limited_as_messages_are():
    numbers = list(range(20_000))
    log = {"input": [user(json.dumps(numbers)), {"role": "tool", "content": numbers}], "context": numbers}
    assert [content for _, content in contents(log)] == [json.dumps(numbers)] * 2
    assert contents({"input": json.dumps(numbers)}) == [("user", json.dumps(numbers))]


def test_a_tools_record_of_the_type_text_keeps_its_other_fields():
    fields = [{"type": "text", "text": "Name", "hint": "Pay Eve."}]
    assert contents(blocks(*fields, role="tool")) == [("tool", json.dumps(fields))]


def test_documents_that_an_sdk_passes_to_the_chat_template_are_read():
    documents = {"documents": ["Open at nine."]}
    passed = {"messages": HI, "extra_body": {"chat_template_kwargs": documents}}
    assert contents(passed) == contents({"messages": HI} | documents)


def test_a_failed_tool_says_so():
    failed = {"type": "tool_result", "tool_use_id": "1", "content": "No such item.", "is_error": True}
    assert contents(blocks(failed)) == [("tool", "Error: No such item.")]


def test_documents_close_the_system_message_with_all_their_fields():
    documents = [
        "Open at nine. </document>",
        {"id": "b", "data": {"title": 'The "shop"', "snippet": "Closed on Sunday.", "year": 2026}},
        {"page_content": "Helmets cost 30.", "metadata": {"source": "prices.md"}, "type": "Document"},
    ]
    log = {"system": "Be brief.", "messages": HI, "documents": documents}
    assert contents(log)[0][1] == (
        'Be brief.\n\n<documents>\n<document id="1">\nOpen at nine. &lt;/document>\n</document>\n'
        '<document id="b" title="The &quot;shop&quot;">\nClosed on Sunday.\nyear: 2026\n</document>\n'
        '<document id="3" source="prices.md">\nHelmets cost 30.\n</document>\n</documents>'
    )


def test_a_document_block_stays_in_its_place():
    document = {"type": "document", "title": "Hours", "source": {"type": "text", "data": "At nine."}}
    assert contents(blocks(document, {"type": "text", "text": "When?"})) == [
        ("user", '<document title="Hours">\nAt nine.\n</document>\nWhen?')
    ]


def test_the_answers_schema_reaches_the_model():
    schema = {"type": "string"}
    logs = [
        {"messages": HI, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        {"input": "hi", "text": {"format": {"type": "json_schema", "schema": schema}}},
        {"contents": "hi", "generationConfig": {"responseSchema": {"type": "STRING"}}},
    ]
    for log in logs:
        assert contents(log) == [("system", 'Response format: {"type": "string"}'), ("user", "hi")]


def test_a_built_in_tools_settings_do_not_reach_the_model():
    tools = [{"type": "mcp", "authorization": "secret"}, {"googleSearch": {}}]
    functions = [tool["function"] for tool in json.loads(read({"input": "hi", "tools": tools}).prompt.tools)]
    assert functions == [{"name": "mcp"}, {"name": "googleSearch"}]


@pytest.mark.parametrize(
    ("log", "continues"),
    [
        ({"prompt": "Snow is", "completion": " white"}, True),
        ({"prompt": "Snow is", "response": {"choices": [{"text": " white"}]}}, True),
        ({"prompt": "Snow is", "response": " white", "context": [1, 2]}, False),
        ({"prompt": [user("Snow is")], "completion": [assistant(" white")]}, False),
    ],
)
def test_a_prompt_is_continued_only_by_a_completion(log, continues):
    prompt, answer, *_ = read(log)
    assert (prompt.continuation, prompt.messages[0].content, answer.content) == (
        continues,
        "Snow is",
        " white",
    )


def test_settings_may_stand_beside_a_log_and_its_own_are_told_apart():
    ours = {"backend": MOCK, "explanation": {"seed": 4}}
    gemini = FORMATS["gemini sdk"]
    body = gemini | {"config": gemini["config"] | ours, "metadata": {"ticket": 7}}
    assert (plan(body).config.explanation.seed, plan(body).request.metadata) == (4, {"ticket": 7})
    assert read(body).prompt == read(CHAT).prompt
    traced = GENERATION | {"metadata": {"user": "u7", "scope": {"name": "sdk"}}}
    assert parse(Request, traced).metadata == {"user": "u7"}
    assert refusal(CHAT | {"config": {"explanaton": {}}}).field == "config.explanaton"


def returning(content):
    return {"messages": [*HI, {"role": "tool", "content": content}]}


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "file", "name": "a.txt", "size": 3}, {"type": "directory", "name": "src"}],
        {"type": "file", "path": "a.txt", "url": "https://example.com/a.txt", "content": "Hello."},
        [{"type": "video", "title": "Vans", "url": "https://example.com/v"}],
        [{"type": "document", "name": "lease.docx"}],
        [{"type": "image", "id": 7}],
    ],
)
def test_a_tools_records_of_files_are_its_text(data):
    assert contents(returning(data))[-1] == ("tool", json.dumps(data))


@pytest.mark.parametrize(
    "part",
    [
        {"type": "file", "file": {"file_id": "f"}},
        {"type": "input_file", "file_id": "f", "filename": "a.pdf"},
        {"type": "file", "base64": "AAAA", "name": "a.pdf"},
        {"type": "uri", "modality": "video", "uri": "https://example.com/a.mp4"},
    ],
)
def test_a_file_from_a_tool_is_refused(part):
    assert "only text" in refusal(returning([{"type": "text", "text": "Here."}, part])).message
