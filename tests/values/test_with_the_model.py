"""Each value function through `explain`, against plain forward passes of the real model."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from apportion import RequestError, explain
from apportion.explain import run
from apportion.games.ledger import Ledger
from tests.engine.builders import REAL, assistant, chat, plan, user

QUESTION = "Capital of France?"
ANSWER = "It is Paris. Have a nice day."


@pytest.fixture(scope="module")
def reference():
    tokenizer = AutoTokenizer.from_pretrained(REAL["model_id"])
    model = AutoModelForCausalLM.from_pretrained(REAL["model_id"], dtype=torch.float32)

    @torch.inference_mode()
    def force(question, answer, whole=False):
        prompt = tokenizer.apply_chat_template([user(question)], add_generation_prompt=True)["input_ids"]
        ids = tokenizer.encode(answer, add_special_tokens=False)
        logprobs = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        return logprobs if whole else logprobs[range(len(ids)), ids]

    return force


def ends(*answer, **settings):
    result = explain(chat(QUESTION, *map(assistant, answer), backend=REAL, players="messages", **settings))
    return pytest.approx((result.base_value, result.grand_value), abs=2e-4)


def both(payoff):
    return float(payoff("")), float(payoff(QUESTION))


def test_tf_logprob_of_the_answer_and_of_a_span(reference):
    assert both(lambda prompt: reference(prompt, ANSWER).mean()) == ends(ANSWER)
    span = {"answer_span": {"quote": "Paris"}}
    assert both(lambda prompt: reference(prompt, ANSWER)[2]) == ends(ANSWER, value_options=span)


def test_contrastive(reference):
    expected = both(
        lambda prompt: reference(prompt, "Paris.").mean() - reference(prompt, "It is Rome.").mean()
    )
    assert expected == ends("Paris.", value_fn="contrastive", value_options={"foil": "It is Rome."})


def test_label_margin_of_a_logged_label_and_of_the_likeliest(reference):
    labels = ["Rome", "Paris", "New York"]

    def margin(prompt, chosen):
        totals = {label: reference(prompt, label + "<|im_end|>").sum() for label in labels}
        return totals.pop(chosen) - torch.logsumexp(torch.stack(list(totals.values())), 0)

    settings = {"value_fn": "label_margin", "value_options": {"labels": labels}}
    assert both(lambda prompt: margin(prompt, "Rome")) == ends("rome.", **settings)
    assert both(lambda prompt: margin(prompt, "Paris")) == ends(**settings)
    with pytest.raises(RequestError, match="one of them the answer"):
        ends("Lyon", **settings)


def test_tf_jsd(reference):
    full, empty = (reference(prompt, ANSWER, whole=True).double() for prompt in (QUESTION, ""))
    middle = torch.logaddexp(full, empty) - math.log(2)
    divergence = sum((side.exp() * (side - middle)).sum(-1) for side in (full, empty)).mean() / 2
    assert (1 - float(divergence) / math.log(2), 1) == ends(ANSWER, value_fn="tf_jsd")


def test_a_generated_answer_and_a_weighted_sum_that_scores_and_generates(reference):
    terms = [
        {"value_fn": "self_logprob", "weight": 2},
        {"value_fn": "tf_logprob", "weight": -0.5},
        {"value_fn": "tfidf_cosine"},
    ]
    result = explain(
        chat(QUESTION, backend=REAL, generation={"max_new_tokens": 6}, players="messages", terms=terms)
    )
    assert (result.answer, result.answer_source) == ("The capital of France is Paris", "generated")
    assert result.audit.reproduction.reproduces
    assert result.grand_value == pytest.approx(
        1.5 * float(reference(QUESTION, result.answer).mean()) + 1, abs=2e-4
    )


def test_each_sentence_is_cited_from_the_same_passes():
    documents = "The vault code is 7391. The cat is called Miso."
    spans = [{"quote": "The vault code is 7391."}, {"quote": "The cat is called Miso."}]
    request = chat(
        f"{documents} Repeat the facts.",
        assistant("The code is 7391. The cat is Miso."),
        backend=REAL,
        spans=spans,
        citations=True,
    )
    ledger = Ledger()
    code, cat = run(plan(request), ledger).citations
    assert (code.text, cat.text, cat.start) == ("The code is 7391.", "The cat is Miso.", 18)
    assert code.values[0] > 3 * abs(code.values[1])
    assert cat.values[1] > 3 * abs(cat.values[0])
    assert sum(cat.values) == pytest.approx(cat.grand_value - cat.base_value)
    assert len(ledger.payoffs) == 4


def test_a_prompt_past_the_context_is_an_error():
    with pytest.raises(RequestError, match="8192"):
        explain(chat("word " * 9000, assistant("No."), backend=REAL, players="messages"))
