"""Value functions that compare a generated answer with the one explained."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from apportion import Catalog, explain
from apportion.answers.explained import Explained
from apportion.catalog import Encoders
from apportion.games.threads import blas_threads
from apportion.schema.config import ValueOptions
from apportion.values import encoder
from apportion.values.base import Context
from apportion.values.meaning import embedding_cosine, entailment
from apportion.values.overlap import tfidf_cosine
from tests.backends.fake_server import completion, last_message, serving
from tests.engine.builders import assistant, chat

ANSWER = "You can get a refund."
OPPOSITE = "You cannot get a refund."


def compare(function, answer, *texts):
    context = Context(
        Explained({"text": answer, "token_offsets": []}),
        [],
        ["a refund", "a kettle"],
        Encoders(),
        "en",
        ValueOptions(),
        "options",
    )
    return function(context)([{"text": text} for text in texts])


def test_tfidf_cosine():
    assert compare(tfidf_cosine, "A refund.", "a REFUND", "nothing", "") == [1, 0, 0]
    rare, common = 1 + np.log(4 / 3), 1
    assert compare(tfidf_cosine, "A refund.", "refund") == pytest.approx([rare / np.hypot(rare, common)])
    assert compare(tfidf_cosine, "可以退款", "退款。")[0] > 0.5
    assert compare(tfidf_cosine, "👍", "👍", "👎") == [1, 0]


def test_embeddings_equal_the_reference_implementations():
    name = Encoders().embedding.model_id
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    with torch.inference_mode():
        first, second = (
            model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1)
            for text in (ANSWER, "We will pay you back.")
        )
    expected = float(torch.cosine_similarity(first, second))
    assert compare(embedding_cosine, ANSWER, "We will pay you back.") == pytest.approx([expected], abs=1e-4)


def test_entailment_equals_the_reference_implementation_and_notices_negation():
    name = Encoders().entailment.model_id
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSequenceClassification.from_pretrained(name),
    )
    with torch.inference_mode():
        chances = model(**tokenizer("We might pay.", ANSWER, return_tensors="pt")).logits[0].softmax(0)
    expected = chances[model.config.label2id["entailment"]] - chances[model.config.label2id["contradiction"]]
    unsure, same, opposite = compare(
        entailment, ANSWER, "We might pay.", "A refund is available to you.", OPPOSITE
    )
    assert unsure == pytest.approx(float(expected), abs=1e-4)
    assert same > 0.8
    assert opposite < -0.8


def test_batches_on_several_threads_keep_their_order_and_leave_blas_one_thread(monkeypatch):
    texts = [text for index in range(6) for text in (f"{OPPOSITE} No {index}.", f"{ANSWER} Yes {index}.")]
    expected, seen, gelu = compare(entailment, ANSWER, *texts), set(), encoder._gelu
    monkeypatch.setattr(encoder, "_BATCH_TOKENS", 40)
    monkeypatch.setattr(encoder, "_gelu", lambda hidden: seen.add(blas_threads()) or gelu(hidden))
    with threadpool_limits(2, "blas"):
        assert compare(entailment, ANSWER, *texts) == pytest.approx(expected, abs=1e-4)
    assert seen == {1}


def test_the_end_of_a_long_answer_counts():
    filler = "Our shop opened long ago and sells many kettles. " * 40
    agrees, denies = compare(entailment, ANSWER, filler + ANSWER, filler + OPPOSITE)
    assert agrees > 0 > denies
    near, far = compare(embedding_cosine, ANSWER, filler + ANSWER * 5, filler)
    assert near > far + 0.01


def test_by_default_a_server_that_only_generates_is_not_fooled_by_a_negation():
    with serving(lambda body: completion(ANSWER if "receipt" in last_message(body) else OPPOSITE)) as server:
        catalog = Catalog(models=[{"kind": "api", "model_id": "m", "base_url": server.url}])
        result = explain(chat("Have receipt", assistant(ANSWER), backend={"kind": "api"}), catalog)
    assert result.value_fn == "entailment"
    assert result.values[0] == 0
    assert result.values[1] > 1.8
    assert result.audit.reproduction.noise_floor == 0
