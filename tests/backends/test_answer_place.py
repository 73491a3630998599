"""An answer is scored where the template writes it in the finished conversation."""

import json
import re
from functools import cache, partial
from itertools import chain

import numpy as np
import pytest
import torch
import transformers

from apportion import Catalog, RequestError, explain
from apportion.answers.claims import find_claims
from apportion.answers.reading import AnswerReader
from apportion.backends.base import END_OF_TURN, Written
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.echo import scored_ids
from apportion.backends.local.picture_prompts import PictureTokenizer
from apportion.backends.marks import mark
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.prompts.conversation import Conversation, Message, Templating, ToolCall
from apportion.stored import restore_plan
from tests.backends.api_jobs import asking, declared
from tests.backends.fake_server import completion, serving
from tests.backends.small_templates import CONTROLS, PLAIN_CONTROLS, TEMPLATES, small_tokenizer
from tests.backends.test_api import echoing
from tests.backends.tiny_models import LLAMA, predictions
from tests.engine.builders import assistant, chat, plan, user

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("get", "put")]
QUESTION, YES = Message("user", "Is it cold?"), Message("assistant", "Yes, very.")
CALL = Message("assistant", "", tool_calls=(ToolCall("abc123def", "get", '{"city": "Oslo"}'),))
RESULT = Message("tool", "3 degrees", tool_call_id="abc123def")
THOUGHT = "<think>\nHm.\n</think>\n\n"
LOGGED_CALL = CALL.as_openai()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(name, sentencepiece=False):
        folder, reference = (
            tmp_path_factory.mktemp("t"),
            small_tokenizer(TEMPLATES.get(name, name), sentencepiece),
        )
        reference.save_pretrained(folder)
        return reference, ChatTokenizer(str(folder)), str(folder)

    return save


@pytest.fixture(scope="module")
def local(saved):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**LLAMA | {"vocab_size": 272, "initializer_range": 0.3})
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)

    def declare(name, **settings):
        reference, _, folder = saved(name)
        model.save_pretrained(folder)
        return reference, model, Catalog(models=[{"kind": "transformers", "model_id": folder, **settings}])

    return declare


def read(tokenizer, prompt, answer, verbatim=False):
    """The answer as a job reads it, and the text that it scores."""
    reader = AnswerReader(prompt, answer, [], verbatim)
    explained = reader.explained(
        reader.read(tokenizer.write(prompt, answer), lambda one: tokenizer.write(prompt, one))
    )
    return explained, Written(explained.text, prompt, explained.markup_in(explained.text))


def finished(reference, messages, tools=None, **kwargs):
    """Without the token that ends the turn."""
    messages = [one.as_openai(json.loads) for one in messages]
    return reference.apply_chat_template(messages, tools, **kwargs)["input_ids"][:-1]


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_tokens_are_those_of_the_finished_conversation(saved, name, sentencepiece):
    reference, tokenizer, _ = saved(name, sentencepiece)
    for kwargs in ({}, {"enable_thinking": False}):
        for messages in ((QUESTION,), (QUESTION, CALL, RESULT)):
            prompt = Conversation(messages, json.dumps(TOOLS), templating=Templating(json.dumps(kwargs)))
            for shown in (YES, CALL):
                for answer in (shown, shown.with_content(THOUGHT + shown.content)):
                    explained, text = read(tokenizer, prompt, answer)
                    before, own = scored_ids(tokenizer, prompt, text)
                    assert before + own == finished(reference, (*messages, shown), TOOLS, **kwargs)
                    assert reference.decode(own).strip() == text
                    assert reference.encode(tokenizer.render_answered(prompt, text)) == before + own
                    starts = zip(tokenizer.answer_offsets(text), own, strict=True)
                    assert all(text.startswith(reference.decode(one).strip(), at) for at, one in starts)
                    whole, calls = explained.answer["text"], explained.answer["calls"]
                    cited = [
                        whole[slice(*at)] for one in calls for at in (one["name"], one["arguments"]["city"])
                    ]
                    assert cited == (["get", "Oslo"] if answer.tool_calls else [])


@pytest.mark.parametrize("name", ["empty thinking", "open thinking"])
def test_reasoning_that_is_scored_follows_the_prompt_with_its_own_tags(saved, name):
    reference, tokenizer, _ = saved(name)
    prompt, answer = Conversation((QUESTION,)), YES.with_content(THOUGHT + "Yes.")
    opened_by_the_prompt = [answer.with_content("Hm.\n</think>\n\nYes.")] * (name == "open thinking")
    for logged in (answer, *opened_by_the_prompt):
        before, own = scored_ids(tokenizer, prompt, read(tokenizer, prompt, logged, verbatim=True)[1])
        assert before + own == finished(reference, (QUESTION, answer))


@pytest.mark.parametrize("name", ["empty thinking", "thinking never shown", "channels"])
def test_the_template_removes_earlier_reasoning(saved, name):
    reference, tokenizer, _ = saved(name)
    prompt = Conversation((QUESTION, YES.with_content(THOUGHT + YES.content), QUESTION))
    before, own = scored_ids(tokenizer, prompt, Written(YES.content, prompt))
    assert before + own == finished(reference, (QUESTION, YES, QUESTION, YES))


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_text_becomes_a_control_token(saved, name):
    reference, tokenizer, _ = saved(name)
    controls = set(reference.convert_tokens_to_ids(CONTROLS + PLAIN_CONTROLS))

    def written(text):
        call = Message("assistant", text, tool_calls=(ToolCall("1", "get", json.dumps({text: text})),))
        messages = (
            Message("user", text),
            Message("assistant", f"<think>{text.replace('/', '')}</think>{text}"),
        )
        prompt = Conversation((*messages, QUESTION), templating=Templating(json.dumps({"eos_token": text})))
        answers = (read(tokenizer, prompt, answer)[1] for answer in (call, YES.with_content(text)))
        return [
            [one for one in chain(*scored_ids(tokenizer, prompt, its)) if one in controls] for its in answers
        ]

    assert written("a" + "".join(CONTROLS + PLAIN_CONTROLS)) == written("a")


def test_what_a_template_would_drop_from_an_answer_stays(saved):
    _, tokenizer, _ = saved("one call and no text")
    answer = CALL._replace(tool_calls=CALL.tool_calls * 2).with_content("Looking.")
    call = '{"name": "get", "arguments": {"city": "Oslo"}}'
    assert tokenizer.write(Conversation((QUESTION,)), answer) == f"Looking.\n{call}\n{call}"


def test_a_call_takes_the_form_that_the_template_needs(saved):
    prompt = Conversation((QUESTION,))
    long_id = CALL._replace(tool_calls=(CALL.tool_calls[0]._replace(id="call_0_0"),))
    assert saved("a space and short ids")[1].write(prompt, long_id).startswith("[CALLS]")
    text_and_null = (
        "{% for m in messages %}{% if m.content is none %}{% for c in m.tool_calls %}"
        "{{ '<|call|>' + c.function.name + c.function.arguments }}{% endfor %}{% else %}{{ m.content }}"
        "{% endif %}<|stop|>{% endfor %}"
    )
    assert saved(text_and_null)[1].write(prompt, CALL) == '<|call|>get{"city": "Oslo"}'


def test_a_prompt_that_closes_its_own_thinking_is_left_alone(saved):
    closes = "{{ '<think></think>' if '/no_think' in messages[0].content }}{% endif %}"
    _, tokenizer, _ = saved(TEMPLATES["empty thinking"].removesuffix("{% endif %}") + closes)
    prompt = Conversation((Message("user", "Hi /no_think"),))
    assert scored_ids(tokenizer, prompt, Written("Yes", prompt))[0] == tokenizer.prompt_ids([prompt])[0]


def test_tools_choose_the_template_for_tools(tmp_path):
    reference = small_tokenizer({"default": "{{ messages[0].content }}", "tool_use": TEMPLATES["channels"]})
    reference.save_pretrained(tmp_path)
    tokenizer, prompt = ChatTokenizer(str(tmp_path)), Conversation((QUESTION,), json.dumps(TOOLS))
    before, own = scored_ids(tokenizer, prompt, read(tokenizer, prompt, CALL)[1])
    assert before + own == finished(reference, (QUESTION, CALL), TOOLS)
    assert tokenizer.render(prompt._replace(tools=None)) == QUESTION.content


@pytest.mark.parametrize(
    ("name", "tokens", "logged"),
    [
        ("channels", "<|to|>self<|say|>Hm.<|stop|><|go|>assistant<|to|>user<|say|>Yes.", THOUGHT + "Yes."),
        ("channels", "<|to|>user<|say|>Yes.", "Yes."),
        ("open thinking", "Hm.\n</think>\n\nYes.", THOUGHT + "Yes."),
        ("open thinking", "Hm, so", "<think>\nHm, so"),
        ("a space and short ids", '[CALLS][{"name": "get"<s>', '[CALLS][{"name": "get"'),
    ],
)
def test_a_generated_answer_keeps_its_markup(saved, name, tokens, logged):
    reference, tokenizer, _ = saved(name)
    prompt = Conversation((QUESTION,))
    assert tokenizer.generated(reference.encode(tokens), prompt) == logged
    assert tokenizer.answer_ids(tokenizer.write(prompt, logged)) == reference.encode(logged)


def logprobs(model, ids, count):
    return predictions(model, ids[:-count], ids[-count:])[range(count), ids[-count:]]


@pytest.mark.parametrize("name", ["open thinking", "channels", "a space and short ids"])
def test_a_job_and_its_guide_score_those_tokens(local, name):
    reference, model, catalog = local(name)
    request = chat(QUESTION.content, assistant("Yes, very. Stay in."), backend={}, players="tokens")
    ids = finished(reference, (QUESTION, YES.with_content("Yes, very. Stay in.")))
    expected, planned = logprobs(model, ids, 19), plan(request, catalog)
    result = run(planned, Ledger())
    assert result.grand_value == pytest.approx(expected.mean().item(), abs=1e-4)
    assert result.citations[1].grand_value == pytest.approx(expected[-8:].mean().item(), abs=1e-4)

    evaluator = planned.subject.open(Ledger())
    guide = evaluator.model.guide(planned.subject.game.renderer.marked(mark), evaluator.scored)
    ((_, scores),) = (one for chunk in guide.score(np.ones((1, 3), dtype=bool)) for one in chunk)
    assert scores.logprobs[0] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_tool_as_foil_is_scored_where_a_call_stands(local):
    reference, model, catalog = local("channels")

    def contrast(answer):
        request = chat(
            QUESTION.content, answer, backend={}, value_fn="contrastive", value_options={"foil": "put"}
        )
        request["snapshot"]["tools"] = TOOLS
        request["config"]["explanation"] |= {"players": "messages", "keep_tools": True}
        return explain(request, catalog).grand_value

    opened = reference.apply_chat_template([user(QUESTION.content)], TOOLS, add_generation_prompt=True)
    get, put = (
        logprobs(model, opened["input_ids"] + reference.encode(f" use={one}<|say|>"), 8)
        for one in ("get", "put")
    )
    said = logprobs(model, finished(reference, (QUESTION, YES), TOOLS), len(YES.content))
    assert contrast(LOGGED_CALL) == pytest.approx((get.sum() - put.sum()).item(), abs=1e-3)
    assert contrast(assistant(YES.content)) == pytest.approx((said.mean() - put[:-1].mean()).item(), abs=1e-3)


def test_a_job_of_an_earlier_release_scores_right_after_the_prompt(local):
    reference, model, catalog = local("empty thinking")
    messages = [user("Hi"), assistant(THOUGHT + "Hello."), user("Cold?")]
    request = chat(*messages, assistant("Yes."), backend={}, players="messages")
    request["snapshot"]["chat_template_kwargs"] = {"enable_thinking": False}
    summary = plan(request, catalog).summary().model_copy(update={"rules": 2, "fingerprint": None})
    result = run(restore_plan(request["snapshot"], summary, catalog), Ledger())
    ids = reference.encode("<|go|>user\nHi<|stop|><|go|>assistant\n")
    ids += [token for character in THOUGHT for token in reference.encode(character)]
    ids += reference.encode("Hello.<|stop|><|go|>user\nCold?<|stop|><|go|>assistant\nYes.")
    assert result.grand_value == pytest.approx(logprobs(model, ids, 4).mean().item(), abs=1e-4)


def test_kwargs_of_the_log_override_the_declared_ones_and_reach_a_server(saved):
    reference, _, folder = saved("{{ effort }} {{ style }} " + TEMPLATES["empty thinking"])
    model = {
        "scoring": "token_ids",
        "tokenizer": folder,
        "chat_template_kwargs": {"effort": "low", "style": "a"},
    }
    request = asking("Hi", assistant("Yes"), value_fn=None)
    request["snapshot"]["extra_body"] = {"chat_template_kwargs": {"effort": "high", "chat_template": "x"}}
    both = {"effort": "high", "style": "a"}
    with serving(echoing) as server:
        result = explain(request, declared(server, **model))
    ids = finished(reference, (Message("user", "Hi"), Message("assistant", "Yes")), **both)
    assert ids in [body["prompt"] for body in server.bodies]
    assert result.grand_value == pytest.approx(-np.mean(ids[-3:]))
    assert any(note.endswith("not sent to the model: chat_template.") for note in result.notes)

    request["config"]["explanation"]["value_fn"] = "tfidf_cosine"
    with serving(lambda body: completion("Yes")) as server:
        explain(
            request, declared(server, extra_body={"chat_template_kwargs": {"effort": "low", "style": "a"}})
        )
    assert [body["chat_template_kwargs"] for body in server.bodies] == [both] * 2

    def strict(body):
        unknown = 400, {"error": "Unrecognized request argument supplied: chat_template_kwargs"}
        return unknown if "chat_template_kwargs" in body else completion("Yes")

    with serving(strict) as server:
        assert explain(request, declared(server)).grand_value == pytest.approx(1)


def test_kwargs_that_the_template_rejects_are_named(saved):
    _, tokenizer, _ = saved("{{ raise_exception('No') if effort }}" + TEMPLATES["channels"])
    with pytest.raises(RequestError, match="chat_template_kwargs"):
        tokenizer.prompt_ids([Conversation((QUESTION,), templating=Templating('{"effort": "x"}'))])


@pytest.mark.parametrize("name", ["empty thinking", "channels", "quoted by tokens", "a name first"])
def test_match_finds_a_call_in_the_format_of_the_models_template(saved, name):
    def respond(body):
        tool = "get" if "cold" in body["messages"][-1]["content"] else "get_all"
        call = CALL._replace(tool_calls=(CALL.tool_calls[0]._replace(name=tool),)).as_openai()
        return completion("I will get it.", "tool_calls", tool_calls=call["tool_calls"])

    body = chat("so cold", backend={}, players="tokens", value_fn="match", value_options={"tool": "get"})
    body["snapshot"]["tools"] = TOOLS
    with serving(respond) as server:
        catalog = declared(server, scoring="token_ids", tokenizer=saved(name)[2])
        assert explain(body, catalog).values == pytest.approx([0, 1])


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name != "a name first"])
def test_a_generated_call_is_cited_by_its_name_and_arguments(saved, name):
    _, tokenizer, _ = saved(name)
    prompt = Conversation((QUESTION,), json.dumps(TOOLS))
    calls = (
        ToolCall("1", "get", '{"city": "Oslo, or get {", "days": 3}'),
        ToolCall("2", "put", '{"at": {"x": 1, "y": 2}, "to": "me"}'),
    )
    logged = tokenizer.write(prompt, CALL._replace(tool_calls=calls))
    generated = tokenizer.generated(tokenizer.answer_ids(logged), prompt).removeprefix("<think>\n")
    assert generated.strip() == logged
    *cited, nested, last = claims_of(tokenizer, prompt, generated)
    assert cited == [(None, "get"), ("city", "Oslo, or get {"), ("days", "3"), (None, "put")]
    assert (nested[0], re.sub("[\"' ]", "", nested[1]), last) == ("at", "{x:1,y:2}", ("to", "me"))


def claims_of(tokenizer, prompt, generated):
    write = partial(tokenizer.write, prompt)
    answer = AnswerReader(prompt, None, [], verbatim=False).read(write(generated), write)
    claims = find_claims(answer, "en", 100)
    return [(one.get("argument"), answer["text"][one["start"] : one["end"]]) for one in claims]


def test_a_generated_call_may_start_with_its_name(saved):
    prompt, call = Conversation((QUESTION,), json.dumps(TOOLS)), 'get<|say|>{"city": "Oslo"}'
    assert claims_of(saved("a name first")[1], prompt, call) == [(None, "get"), ("city", "Oslo")]


def test_a_generated_call_may_follow_reasoning_under_a_header_of_its_own(saved):
    reference, tokenizer, _ = saved("channels")
    prompt, call = Conversation((QUESTION,), json.dumps(TOOLS)), '<|to|>tool use=get<|say|>{"city": "Oslo"}'
    written = reference.encode(f"<|to|>self<|say|>Hm.<|stop|><|go|>assistant{call}")
    assert tokenizer.generated(written, prompt) == THOUGHT + call
    assert claims_of(tokenizer, prompt, THOUGHT + call) == [(None, "get"), ("city", "Oslo")]
    before, own = scored_ids(tokenizer, prompt, tokenizer.write(prompt, call))
    assert (before, own) == (tokenizer.prompt_ids([prompt])[0], reference.encode(call))


@pytest.mark.parametrize("own", [None, "{{ messages[0].content }}?"])
def test_a_processors_template_serves_only_new_jobs_and_only_where_the_tokenizer_has_none(tmp_path, own):
    small_tokenizer(own).save_pretrained(tmp_path)
    if own:
        (tmp_path / "chat_template.jinja").unlink()
        settings = json.loads((config := tmp_path / "tokenizer_config.json").read_text())
        config.write_text(json.dumps(settings | {"chat_template": own}))
    parts = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}<|stop|>{% endfor %}"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": parts}))
    tokenizer, prompt = ChatTokenizer(str(tmp_path)), Conversation((Message("user", "Hi"),))
    earlier = prompt._replace(templating=Templating(before_0_3=True))
    assert tokenizer.render(prompt) == ("Hi?" if own else "Hi<|stop|>")
    assert tokenizer.render(earlier) == ("Hi?" if own else "User:\nHi\n\nAssistant:\n")
    assert tokenizer.spell("Yes" + END_OF_TURN) == "Yes\n"
    for_images = PictureTokenizer(str(tmp_path))
    assert [for_images.render(one) for one in (prompt, earlier)] == ["Hi<|stop|>", tokenizer.render(earlier)]
