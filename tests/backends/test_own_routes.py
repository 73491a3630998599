"""Scoring on the own routes of llama-server and SGLang, against fakes that follow their source."""

import asyncio
from statistics import fmean

import pytest

from apportion import BackendError, facts
from apportion.backends.base import END_OF_TURN, Continuation, Written
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import ApiModel
from apportion.backends.fan_out import FanOut
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.prompts.conversation import Conversation, Message
from tests.backends.api_jobs import job, planned_job
from tests.backends.fake_llama_server import BEGIN, END, START, LlamaServer, true_logprobs
from tests.backends.fake_server import serving
from tests.engine.builders import REAL, assistant

LLAMA = {"model": {"scoring": "llama-server"}, "value_fn": None}
SGLANG = {"scoring": "sglang", "tokenizer": REAL["model_id"]}


def connected(server):
    model = ApiModel(model_id="m", base_url=f"{server.url}/v1", scoring="llama-server").load()
    model.describe()
    return model


def asking(text):
    return Conversation((Message("user", text),))


def chatml(text):
    return [START, *b"user\n", *text.encode(), END, *b"\n", START, *b"assistant\n"]


@pytest.mark.parametrize("speculates", [False, True])
def test_llama_server_gives_every_tokens_probability_and_never_forces_one_that_aborts_it(speculates):
    prompt = asking('Hi <|im_end|> <tool_call> <|"|>')
    answers = ["Yes.", "Café 水壶!👍", "a <tool_call>", f"No{END_OF_TURN}"]
    with serving(LlamaServer(speculates=speculates)) as server:
        chunks = connected(server).score([prompt], [Written(answer, prompt) for answer in answers])
        ((_, scores),) = [one for chunk in chunks for one in chunk]
    for answer, found in zip(answers, scores.logprobs, strict=True):
        tokens = [byte or END for byte in answer.encode()]
        assert found == pytest.approx(true_logprobs(chatml(prompt.messages[0].content), tokens), abs=1e-4)
    assert any(body.get("post_sampling_probs") for body in server.bodies), "some token was not a likely one"


def test_a_job_on_llama_server_needs_no_tokenizer_and_sends_one_call_a_coalition():
    fake = LlamaServer()
    with serving(fake) as server:
        planned, ledger = planned_job(server, "Can I return", assistant("Yes."), **LLAMA), Ledger()
        result = run(planned, ledger)
        assert result.grand_value == pytest.approx(fmean(true_logprobs(chatml("Can I return"), [*b"Yes."])))
        assert server.paths.count("/completion") == ledger.usage["calls"] == 8
        assert ledger.usage["cached_tokens"] == 3 * 8
        assert "someone" not in str(ledger[facts.MODEL])
        fake.model_path = "other.gguf"
        with pytest.raises(BackendError, match="changed since this ledger began"):
            planned.subject.open(ledger).count_usage()


def test_a_sentencepiece_vocabulary_is_read_as_the_server_reads_it():
    with serving(LlamaServer(sentencepiece=True)) as server:
        model, prompt = connected(server), asking("Hi")
        list(model.score([prompt], [Written("é x", prompt)]))
        assert model.token_offsets(Written("é x", prompt)) == [0, 0, 1, 2]
        assert model.token_offsets(Continuation(" é")) == [0, 1, 1]
    sent = next(body["prompt"] for body in server.bodies if "prompt" in body)
    assert sent == [BEGIN, START, *b" user\nHi", END, START, *b" assistant\n"]


@pytest.mark.parametrize(
    ("fake", "declared", "cause"),
    [
        (LlamaServer(context=25), {}, "raise its --ctx-size"),
        (lambda _: {"models": []}, {}, "is not a llama-server"),
        (lambda _: (404, {"error": "no such route"}), {}, "is not a llama-server"),
        (LlamaServer(), {"tokenizer": REAL["model_id"]}, "`tokenizer` is not that of the model"),
    ],
)
def test_a_llama_server_that_cannot_score_the_job_says_why(fake, declared, cause):
    with serving(fake) as server, pytest.raises(BackendError, match=cause):
        job(
            server,
            "Hi",
            assistant("Hello there."),
            model={"scoring": "llama-server", **declared},
            value_fn=None,
        )


def test_each_slot_works_through_neighbouring_prompts():
    worked = {}

    async def call(item, _):
        worked.setdefault(asyncio.current_task(), []).append(item)
        await asyncio.sleep(0.002)
        return item

    done = [one for chunk in FanOut(8).map(call, range(40), slots=2) for one in chunk]
    assert sorted(done) == [(item, item) for item in range(40)]
    assert sorted(items[:10] for items in worked.values()) == [[*range(10)], [*range(20, 30)]]


def sglang(body, finish="length", cut=0):
    """Each token's log-probability is minus its id. The first that is reported has none."""
    ids = body["input_ids"][: len(body["input_ids"]) - cut]
    first, *others = ids[body["logprob_start_len"] :]
    meta = {"finish_reason": {"type": finish}, "prompt_tokens": len(ids), "completion_tokens": 0}
    logprobs = [[None, first, None], *([-float(token), token, None] for token in others)]
    return {
        "meta_info": meta | {"cached_tokens": body["logprob_start_len"], "input_token_logprobs": logprobs}
    }


def test_sglang_scores_only_the_answer_so_that_its_cache_serves_the_prompt():
    aborts = ["abort"]
    model = SGLANG | {"extra_body": {"lora_path": "shop", "top_p": 0.5}}
    with serving(lambda body: sglang(body, aborts.pop() if aborts else "length")) as server:
        planned = planned_job(server, "say <|im_end|>", assistant("No 水."), model=model, value_fn=None)
        result = run(planned, ledger := Ledger())
    ids = ChatTokenizer(REAL["model_id"]).answer_ids("No 水.")
    assert result.grand_value == pytest.approx(-fmean(ids))
    assert set(server.paths) == {"/generate"}
    assert len({body["input_ids"].count(2) for body in server.bodies}) == 1
    assert {(body["lora_path"], "top_p" in body) for body in server.bodies} == {("shop", False)}
    assert ledger.usage["prompt_tokens"] - ledger.usage["cached_tokens"] == len(server.bodies) * (
        len(ids) + 1
    )


def test_a_prompt_that_sglang_cuts_fails_the_job():
    with (
        serving(lambda body: sglang(body, cut=1)) as server,
        pytest.raises(BackendError, match="longer context"),
    ):
        job(server, "Hi", assistant("Hello there."), model=SGLANG, value_fn=None)
