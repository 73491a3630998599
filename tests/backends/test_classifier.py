"""Classifiers and rerankers against transformers' own forward pass, and real ones with no settings."""

import json
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from apportion import Catalog, RequestError, explain
from apportion.answers.classes import classes_in
from apportion.backends.declarations import TransformersModel
from apportion.backends.loading import load
from apportion.backends.local.batches import by_length
from apportion.display.findings import Findings
from apportion.display.transcript import transcript
from apportion.explain import run
from apportion.games.ledger import Ledger, unpack
from apportion.plan import make_plan
from apportion.reanalysis import derive
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import RULES
from apportion.stored import read_stored, restore_plan
from apportion.verification import recompute, replay

WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *"abcdefgh"]
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
SHAPE |= {"vocab_size": len(WORDS), "max_position_embeddings": 64, "pad_token_id": 1}
THREE = {"id2label": dict(enumerate(["billing", "tech support", "sales"]))}
KINDS = {
    "router": ("bert", THREE),
    "tagger": ("bert", THREE | {"problem_type": "multi_label_classification"}),
    "reranker": ("bert", {"num_labels": 1}),
    "entailment": ("roberta", {"id2label": {0: "entailment", 1: "not_entailment"}}),
    "fourier": ("fnet", {}),
    "decoder": ("llama", {"pad_token_id": None}),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """By kind: a catalog, and the logits that transformers gives a text or a pair."""
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    names = dict(zip(("cls_token", "pad_token", "sep_token", "unk_token"), WORDS, strict=False))

    @cache
    def build(name):
        (kind, options), folder = KINDS[name], tmp_path_factory.mktemp(name)
        inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (kind == "bert")]
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, model_input_names=inputs, **names
        )
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SHAPE | options)
        model = (
            transformers.AutoModelForSequenceClassification.from_config(config).eval().requires_grad_(False)
        )
        for parameter in model.parameters():
            parameter += 0.4 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        catalog = Catalog(models=[TransformersModel(model_id=str(folder))])
        return catalog, lambda *texts: model(**tokenizer(*texts, return_tensors="pt")).logits[0].double()

    return build


def chat(*turns):
    return {
        "messages": [
            {"role": role, "content": text} for role, text in zip(turns[::2], turns[1::2], strict=True)
        ]
    }


def odds(logits, own):
    chance = logits.softmax(0)[own]
    return (chance / (1 - chance)).log().item()


@pytest.mark.parametrize("kind", ["router", "entailment", "fourier", "decoder"])
def test_batches_give_each_text_the_logits_that_it_has_alone(tiny, kind):
    catalog, logits = tiny(kind)
    texts = [" ".join(np.random.default_rng(n).choice(list("abcdefgh"), n // 2)) for n in range(0, 40, 3)]
    stream = load(catalog.models[0]).classify([(text,) for text in texts])
    found = dict(one for chunk in stream for one in chunk)
    assert np.allclose(
        [found[n] for n in range(len(texts))], [logits(text).tolist() for text in texts], atol=1e-4
    )


def test_batches_hold_every_sequence_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(2, 300, 500)
    batches = list(by_length(lengths.tolist(), 32, 1024))
    assert sorted(number for batch in batches for number in batch) == list(range(500))
    sizes = [len(batch) * lengths[batch].max() for batch in batches]
    assert all(
        size <= min(1024, lengths[batch].sum() + 32) for size, batch in zip(sizes, batches, strict=True)
    )
    assert np.mean(sizes) > 512


@pytest.mark.parametrize(
    ("kind", "log", "read"),
    [
        ("router", {"prompt": "a b c"}, ["a b c"]),
        ("router", {"inputs": "a b c"}, ["a b c"]),
        ("router", {"text": "a [SEP] c"}, ["a [UNK] c"]),
        ("router", chat("system", "a", "user", "b c"), ["a b c"]),
        ("router", chat("system", "a", "user", "b", "assistant", "c d e f"), ["a b c d e f"]),
        ("router", chat("user", "a b", "user", "c"), ["a b", "c"]),
        ("reranker", {"query": "a", "passage": "b c"}, ["a", "b c"]),
        ("reranker", {"query": "a", "documents": ["b c"]}, ["a", "b c"]),
        ("reranker", chat("user", "a", "assistant", "b c d e"), ["a", "b c d e"]),
        ("entailment", {"premise": "a b", "hypothesis": "c"}, ["a b", "c"]),
        ("entailment", {"input": "c", "documents": ["a b"]}, ["a b", "c"]),
    ],
)
def test_the_model_reads_the_texts_alone(tiny, kind, log, read):
    catalog, logits = tiny(kind)
    result, full = explain(log, catalog), logits(*read)
    expected = full.item() if kind == "reranker" else odds(full, full.argmax())
    assert result.grand_value == pytest.approx(expected, abs=1e-4)
    assert len(result.labels) == len(" ".join(read).split())
    assert (result.answer_source, result.citations) == ("generated", None)


@pytest.mark.parametrize("players", ["tokens", "documents", "messages"])
def test_an_emptied_pair_is_still_a_pair(tiny, players):
    catalog, logits = tiny("reranker")
    result = explain(
        {"query": "a", "documents": ["b"], "config": {"explanation": {"players": players}}}, catalog
    )
    none, query, passage, both = (logits([q], [p]).item() for p in ("", "b") for q in ("", "a"))
    values = dict(zip((label.text for label in result.labels), result.values, strict=True))
    assert values["a"] == pytest.approx((query - none + both - passage) / 2, abs=1e-4)


@pytest.mark.parametrize("own", range(3))
def test_the_logged_label_is_explained(tiny, own):
    label = THREE["id2label"][own]
    for kind, log in (
        ("router", chat("user", "a b", "assistant", label)),
        ("router", {"inputs": "a b", "output": [[{"label": label, "score": 0.6}]]}),
        ("router", {"input": "a b", "output": own}),
        ("tagger", {"text": "a b", "label": own}),
    ):
        catalog, logits = tiny(kind)
        result, full = explain(log, catalog), logits("a b")
        assert result.grand_value == pytest.approx(
            odds(full, own) if kind == "router" else full[own].item(), abs=1e-4
        )
        assert not any("not sent" in note for note in result.notes)
        if kind == "router":
            assert any("gives this text the label" in note for note in result.notes) == (own != full.argmax())


@pytest.mark.parametrize(
    ("answer", "labels", "found"),
    [
        (" Positive.\n", ["NEGATIVE", "POSITIVE"], [1]),
        ("LABEL_0", ["NEGATIVE", "POSITIVE"], [0]),
        ("2", ["NEGATIVE", "POSITIVE"], []),
        ("2", ["1 star", "2 stars", "3 stars"], [1]),
        ("-1", ["-1", "0", "1"], [0]),
        ("-1", ["NEGATIVE", "POSITIVE"], []),
        ("b, a", ["a", "b", "c"], [1, 0]),
        ("a, b", ["a", "b", "a, b"], [2]),
        ('["c", "a"]', ["a", "b", "c"], [2, 0]),
        ("a, or so I think", ["a", "b"], []),
        (json.dumps([[{"label": "a", "score": 0.1}, {"label": "b", "score": 0.9}]]), ["a", "b"], [1, 0]),
        ("-3.25", ["LABEL_0"], [0]),
    ],
)
def test_labels_are_read_as_people_log_them(answer, labels, found):
    assert classes_in(answer, {"labels": labels, "kind": "one_of"}) == found


@pytest.mark.parametrize(
    ("kind", "log", "says"),
    [
        ("router", chat("user", "a", "assistant", "biling"), "one of billing, tech support, sales"),
        ("router", {"text": "a", "label": "refunds"}, "^snapshot.label: .*one of billing"),
        ("reranker", {"query": "a", "documents": ["b", "c"]}, "one passage for one query"),
        ("router", {"text": "a " * 63}, "65 tokens exceed the 64"),
        ("entailment", {"text": "a " * 61}, "63 tokens exceed the 62"),
        (
            "router",
            {"snapshot": {"text": "a"}, "config": {"explanation": {"value_fn": "tf_logprob"}}},
            "log_odds",
        ),
    ],
)
def test_what_the_model_cannot_take_is_refused(tiny, kind, log, says):
    with pytest.raises(RequestError, match=says):
        explain(log, tiny(kind)[0])


def test_a_long_text_plays_mostly_short_coalitions_and_its_record_verifies_and_is_reanalysed(tiny):
    catalog, logits = tiny("router")
    log = {"text": " ".join("abcdefgh" * 5), "label": "sales"}
    plan, ledger = make_plan(parse(Request, log), catalog), Ledger()
    result = run(plan, ledger)
    assert result.evaluations == plan.evaluations
    assert unpack(list(ledger.payoffs), 40).mean() < 0.35
    stored = restore_plan(log, plan.summary(), catalog)
    assert recompute(plan.summary(), ledger, result) == []
    assert replay(stored, ledger, 5) < 1e-4

    changes = {"value_fn": "probability", "value_options": {"foil": "billing"}}
    child, lines = derive(stored, ledger, changes, catalog)
    spent, full = load(plan.declaration).usage(), logits(log["text"])
    assert run(child, Ledger(lines)).grand_value == pytest.approx(
        (full[2] - full[0]).sigmoid().item(), abs=1e-4
    )
    assert load(plan.declaration).usage() == spent


def test_the_dashboard_shows_a_reply_that_the_model_read(tiny):
    log = chat("user", "a", "assistant", "b c d e")
    found = Findings(explain(log, tiny("router")[0]))
    shown = transcript(*read_stored(log, RULES), found)
    assert [piece.part for turn in shown.turns for piece in turn.content if piece.part] == found.parts
    assert (shown.answer, found.outcome) == (None, "label")


def test_distilbert_names_the_sentiment_word():
    model = TransformersModel(model_id="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    result = explain({"prompt": "The service on Sunday was dreadful."}, Catalog(models=[model]))
    assert (result.answer, result.value_fn) == ("NEGATIVE", "log_odds")
    assert result.labels[np.argmax(result.values)].text == "dreadful."
