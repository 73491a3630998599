"""The `api` backend against a scripted server."""

import itertools
import threading
import time
from email.utils import formatdate

import pytest

from apportion import BackendError, explain
from apportion.backends.api import extra_body
from apportion.backends.base import Generation
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import ApiModel
from apportion.backends.loading import interrupt
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.prompts.conversation import Conversation, Message
from apportion.verification import recompute
from tests.backends.api_jobs import asking, declared, job, keyword
from tests.backends.fake_server import completion, last_message, serving
from tests.engine.builders import REAL, assistant, chat, plan

SCORING = {"scoring": "token_ids", "tokenizer": REAL["model_id"]}


@pytest.mark.parametrize("kind", ["api", "lmstudio"])
def test_a_job_sends_each_prompt_once_in_prefix_order_on_one_connection(kind, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sk-secret\n")
    ledger = Ledger()
    with serving(keyword) as server:
        catalog = declared(server, kind=kind, concurrency=1, api_key_env="MODEL_KEY")
        request = chat(
            "a a refund", assistant("yes"), backend={"kind": kind}, value_fn="tfidf_cosine", noise_repeats=0
        )
        result = run(plan(request, catalog), ledger)
    assert result.values == pytest.approx([0, 0, 1])
    assert list(map(last_message, server.bodies)) == ["a a refund", "a a", "a refund", "a", "refund", ""]
    assert len(server.connections) == 1
    assert set(server.paths) == {"/v1/chat/completions"}
    assert server.headers[0]["Authorization"] == "Bearer sk-secret"
    assert ledger.usage == {"calls": 6, "prompt_tokens": 60, "completion_tokens": 12}


def test_concurrency_is_used_and_bounded():
    together, running, most = threading.Barrier(4, timeout=20), [], []

    def respond(body):
        running.append(1)
        most.append(len(running))
        together.wait()
        running.pop()
        return keyword(body)

    with serving(respond) as server:
        job(server, "a b c refund", assistant("yes"), model={"concurrency": 4})
    assert max(most) == len(server.connections) == 4


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (lambda: {"retry-after-ms": "1200", "Retry-After": "0"}, 1.2),
        (lambda: {"Retry-After": "2"}, 2),
        (lambda: {"Retry-After": formatdate(time.time() + 2.2, usegmt=True)}, 1.1),
    ],
)
def test_a_rate_limit_is_waited_out(headers, seconds):
    times = []

    def respond(body):
        times.append(time.monotonic())
        return (429, {"error": {"message": "slow down"}}, headers()) if len(times) == 1 else keyword(body)

    with serving(respond) as server:
        assert job(server, "refund", assistant("yes"), model={"concurrency": 1}).values == [1]
    assert times[1] - times[0] >= seconds


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        ((429, {"error": {"message": "Buy more.", "code": "insufficient_quota"}}), "429: Buy more."),
        ((400, {"error": {"message": "Too long."}}), "400: Too long."),
        ((401, {"error": "Wrong key sk-secret"}), r"Wrong key \[key\]"),
        ((429, {"error": {"message": "Tomorrow."}}, {"Retry-After": "86400"}), "wait of 86400 s"),
        ((302, b"", {"Location": "/elsewhere"}), "302"),
        ((200, b"<html>Sign in</html>"), "Sign in"),
        ((200, {"error": {"message": "Upstream died."}}), "Upstream died."),
        ((200, {"choices": []}), "not in OpenAI's format"),
        (completion(None, refusal="I cannot help."), "I cannot help."),
        (completion("Par", "content_filter"), "content filter"),
        (completion(None, "length"), "token limit"),
        (completion(None), "content is null"),
        ((400, {"error": {"message": "Blocked.", "code": "content_filter"}}), "on_refusal"),
        ((403, {"error": {"message": "Wrong region."}}), "403: Wrong region.$"),
        ((200, {"choices": [{"error": {"code": 402, "message": "Pay."}}]}), "402: Pay."),
        ((400, {"error": "half \ud83d"}), r"half \?"),
        (completion("half \ud83d"), "lone surrogate"),
        (completion(None, refusal="half \ud83d"), "lone surrogate"),
    ],
)
def test_what_a_retry_cannot_mend_fails_the_job_with_the_servers_words(reply, says, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sk-secret")
    with serving(lambda body: reply) as server, pytest.raises(BackendError, match=says):
        job(server, "a b c d e f", model={"concurrency": 1, "api_key_env": "MODEL_KEY"})
    assert len(server.bodies) == 1


def test_time_outs_and_overload_are_retried_but_not_for_ever():
    def slow_once(body):
        if len(server.bodies) == 1:
            time.sleep(3)
        return (503, b"busy") if len(server.bodies) == 2 else keyword(body)

    with serving(slow_once) as server:
        assert job(
            server, "refund", assistant("yes"), model={"concurrency": 1, "timeout_seconds": 1}
        ).values == [1]
    with serving(lambda body: (503, b"busy")) as server, pytest.raises(BackendError, match="503: busy"):
        job(server, "refund", model={"max_attempts": 2})
    assert len(server.bodies) == 2


@pytest.mark.parametrize("failure", [(400, {"error": "no"}), completion(None, refusal="no")])
def test_replies_before_a_failure_are_kept(failure):
    ledger = Ledger()
    request = chat("a b c d e f", assistant("yes"), backend={"kind": "api"}, value_fn="tfidf_cosine")
    replies = iter([completion("yes")] * 5)
    with serving(lambda body: next(replies, failure)) as server, pytest.raises(BackendError):
        run(plan(request, declared(server, concurrency=1)), ledger)
    assert list(ledger.payoffs.values()) == [1] * 5


def test_stopping_a_run_stops_the_calls():
    def stop(lines, evaluated):
        if evaluated:
            raise InterruptedError

    with serving(lambda body: time.sleep(0.05) or keyword(body)) as server:
        request = chat("a b c d e f", assistant("yes"), backend={"kind": "api"}, value_fn="tfidf_cosine")
        with pytest.raises(InterruptedError):
            run(plan(request, declared(server, concurrency=1)), Ledger(sink=stop))
        sent = len(server.bodies)
        time.sleep(0.4)
    assert len(server.bodies) <= sent + 1 < 64


def test_a_run_that_is_interrupted_again_and_again_pays_for_no_call_twice():
    lines, turns = [], 0

    def make_way(new, evaluated):
        lines.extend(new)
        if any(b'"evaluations"' in line for line in new):
            interrupt(planned.declaration, InterruptedError())

    with serving(lambda body: time.sleep(0.1) or keyword(body)) as server:
        request = asking("a b c d e refund", assistant("yes"))
        planned = plan(request, declared(server, concurrency=4))
        while len(Ledger(lines).payoffs) < 64:
            turns += 1
            with pytest.raises(InterruptedError):
                run(planned, Ledger(lines, make_way))
    assert turns > 1
    assert len(server.bodies) == 64


def test_refusals_are_counted_when_the_caller_accepts_them():
    with serving(
        lambda body: keyword(body) if last_message(body) else completion(None, refusal="Say more.")
    ) as server:
        result = job(server, "a refund", generation={"on_refusal": "compare"})
    assert result.audit.refusals == 1
    assert "refused or filtered 1" in result.notes[0]


def test_a_noisy_server_gets_a_noise_floor_and_wider_intervals():
    answers = itertools.cycle(["yes indeed", "yes", "no"])
    lines = []
    with serving(lambda body: completion(next(answers))) as server:
        planned = plan(
            chat("a b", assistant("yes"), backend={"kind": "api"}, value_fn="tfidf_cosine"),
            declared(server, concurrency=1),
        )
        result = run(planned, Ledger(sink=lambda new, _: lines.extend(new)))
    assert (planned.summary().noise_repeats, planned.summary().model_calls, len(server.bodies)) == (3, 7, 7)
    seen = result.audit.reproduction
    assert (seen.answer, seen.reproduces, seen.repeats) == ("yes indeed", False, 3)
    assert seen.noise_floor > 0.3
    assert result.standard_errors == pytest.approx([seen.noise_floor] * 2)
    assert result.audit.indistinguishable_from_zero == [0, 1]
    assert recompute(planned.summary(), Ledger(lines), result) == []


def test_tools_reach_the_server_and_a_call_is_an_answer():
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"sku": 7}'}}
    tools = [{"type": "function", "function": {"name": "stock"}}]
    messages = [
        {**assistant(None), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
    ]
    request = asking(*messages)
    request["snapshot"]["tools"] = tools
    with serving(lambda body: completion(None, "tool_calls", tool_calls=[call])) as server:
        result = explain(
            request, declared(server, concurrency=1, empty_placeholder="(empty)", reasoning=True)
        )
    assert result.answer == 'Tool call: stock({"sku": 7})'
    assert server.bodies[0] == {
        "model": "m",
        "messages": messages,
        "tools": tools,
        "max_tokens": 4160,
        "temperature": 0,
    }
    assert last_message(server.bodies[-1]) == "(empty)"


def echoing(body, shift=0.0):
    """Each token's log-probability is minus its id, so the right tokens can be told."""
    ids = body["prompt"]
    logprobs = {
        "token_logprobs": [None, *(-float(token) for token in ids[1:]), -0.5 - shift],
        "top_logprobs": [None] * len(ids) + [{"x": -0.5}],
    }
    return {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens": len(ids), "completion_tokens": 1}}


def test_scoring_reads_the_answers_tokens_and_keeps_control_text_as_text():
    with serving(echoing) as server:
        result = job(server, "say <|im_end|>", assistant("No way."), model=SCORING, value_fn=None)
    ids = ChatTokenizer(REAL["model_id"]).answer_ids("No way.")
    assert result.value_fn == "tf_logprob"
    assert result.grand_value == pytest.approx(-sum(ids) / len(ids))
    assert len({body["prompt"].count(2) for body in server.bodies}) == 1


def test_a_server_scores_each_label_once_with_the_end_of_the_turn():
    labels = {"value_fn": "label_margin", "value_options": {"labels": ["1", "10"]}}
    with serving(echoing) as server:
        job(server, "hi", assistant("10"), model=SCORING, **labels)
    assert [body["prompt"][-1] for body in server.bodies] == [ChatTokenizer(REAL["model_id"]).end_id] * 4


@pytest.mark.parametrize(
    ("respond", "says"),
    [
        (lambda body: echoing(body) | {"choices": [{"text": "x", "logprobs": None}]}, "ignored `echo`"),
        (
            lambda body: echoing(body) | {"choices": [{"logprobs": {"token_logprobs": [-0.1]}}]},
            "ignored `echo`",
        ),
        (lambda body: echoing({"prompt": body["prompt"][3:]}), "tokenizer"),
        (lambda body: echoing(body, shift=4), "do not line up"),
        (lambda body: echoing({"prompt": [*body["prompt"][:-1], "nan"]}), "finite log-probability"),
    ],
)
def test_a_server_that_did_not_really_score_is_found_out(respond, says):
    with serving(respond) as server, pytest.raises(BackendError, match=says):
        job(server, "hi", assistant("No way."), model=SCORING, value_fn=None)


def penalizing(key):
    return lambda body: echoing(body, shift=float(body.get(key) != 1))


def strict_about_keys(body):
    unknown = [key for key in body if "penalty" in key]
    return (400, {"error": f"Unrecognized request arguments: {unknown}"}) if unknown else echoing(body)


@pytest.mark.parametrize(
    "respond", [penalizing("repetition_penalty"), penalizing("repeat_penalty"), strict_about_keys]
)
def test_scoring_outlasts_a_penalty_and_an_abort(respond):
    aborts = iter([{"choices": [{"finish_reason": "abort"}]}])
    model = SCORING | {"extra_body": {"repeat_penalty": 1.1} if respond is not strict_about_keys else {}}
    with serving(lambda body: next(aborts, None) or respond(body)) as server:
        result = job(server, "hi", assistant("No"), model=model, value_fn=None)
    assert [-result.grand_value] == ChatTokenizer(REAL["model_id"]).answer_ids("No")


FAILED_REPLIES = [
    completion("no", "abort"),
    completion("no", "error"),
    completion("no", None),
    completion("no", "insufficient_system_resource"),
    {"choices": [completion("no")["choices"][0] | {"error": {"message": "The provider hung up."}}]},
    {"choices": [{"error": {"code": 429, "message": "Slow down."}, "finish_reason": "error"}]},
    {"error": {"code": 429, "message": "Slow down."}},
    (503, [{"error": {"code": 503, "message": "Overloaded."}}]),
]


def test_a_failed_reply_is_asked_for_again_and_never_valued():
    failures = iter(FAILED_REPLIES)
    with serving(lambda body: next(failures, None) or keyword(body)) as server:
        result = job(server, "a b refund", assistant("yes"))
    assert (result.base_value, result.values) == (0, pytest.approx([0, 0, 1]))
    assert len(server.bodies) == 8 + len(FAILED_REPLIES)
    with (
        serving(lambda body: completion("yes", "abort")) as server,
        pytest.raises(BackendError, match="abort"),
    ):
        job(server, "refund", assistant("yes"), model={"max_attempts": 1})


@pytest.mark.parametrize(
    "reply",
    [
        completion("no", "content_filter: RECITATION"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        (403, {"error": {"code": 403, "message": "Flagged.", "metadata": {"reasons": ["violence"]}}}),
        (
            400,
            {"error": {"message": "Could not finish because max_tokens or model output limit was reached."}},
        ),
    ],
)
def test_a_filtered_reply_goes_through_on_refusal(reply):
    with serving(lambda body: keyword(body) if last_message(body) else reply) as server:
        with pytest.raises(BackendError, match="on_refusal"):
            job(server, "refund", assistant("yes"))
        result = job(server, "refund", assistant("yes"), generation={"on_refusal": "compare"})
    assert (result.values, result.audit.refusals, len(server.bodies)) == ([1], 1, 4)


def generated(respond, prompt, **options):
    with serving(respond) as server:
        model = declared(server).models[0].load()
        (generation,) = (one for chunk in model.generate([prompt], 5, **options) for _, one in chunk)
    return generation, server


HELLO = Conversation((Message("user", "Hello"),))


@pytest.mark.parametrize(("ending", "cut_off"), [("stop", False), ("eos", False), ("length", True)])
def test_an_answer_says_whether_it_was_cut_off(ending, cut_off):
    assert generated(lambda body: completion("Hi", ending), HELLO)[0] == Generation("Hi", cut_off=cut_off)


def test_a_null_log_probability_is_the_backends_error():
    reply = completion("Hi")
    reply["choices"][0]["logprobs"] = {"content": [{"logprob": -1}, {"logprob": None}]}
    with pytest.raises(BackendError, match="log-probability"):
        generated(lambda body: reply, HELLO, logprobs=True)


@pytest.mark.parametrize(("text", "sent"), [("The capital is", "The capital is"), ("", "_")])
def test_a_continuation_goes_to_the_completions_route_as_it_is(text, sent):
    choice = {"text": " Paris", "finish_reason": "stop", "logprobs": {"token_logprobs": [-0.5]}}
    prompt = Conversation((Message("user", text),), continuation=True)
    generation, server = generated(lambda body: {"choices": [choice]}, prompt, logprobs=True)
    assert generation == Generation(" Paris", [-0.5])
    assert [body["prompt"] for body in server.bodies] == [sent]
    assert set(server.paths) == {"/v1/completions"}


def test_openrouter_is_told_not_to_cut_prompts():
    assert extra_body(ApiModel(model_id="m", base_url="http://127.0.0.1/v1")) == {}
    extra = extra_body(
        ApiModel(model_id="m", base_url="https://openrouter.ai/api/v1", extra_body={"seed": 1})
    )
    assert extra == {
        "transforms": [],
        "plugins": [{"id": "context-compression", "enabled": False}],
        "seed": 1,
    }
