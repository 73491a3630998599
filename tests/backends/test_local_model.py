import json
import random
from functools import cache
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon

from apportion.backends.architectures import architecture_of
from apportion.backends.declarations import TransformersModel
from apportion.backends.local import pacing
from apportion.backends.local.model import LocalModel
from apportion.backends.local.tuning import Tuning
from apportion.errors import BackendError, RequestError
from apportion.prompts.conversation import Conversation, Message
from tests.backends import tiny_models
from tests.backends.tiny_models import CONTEXT, END, PLAIN, SWITCH, TREE, greedy, predictions

# So small that passes cut through prompts and answers, slots are reused and prompts wait for their turn.
CRAMPED = Tuning(
    pass_tokens=29, group_tokens=11, trunk_step=16, pool_bytes=0, rows=4, idle_tokens=12, tile_logits=100
)
WORDS = ["red", "reds", "kettle", "a", "leaks", "é", "why?", "now and then"]
ANSWERS = ["It leaks.", "It leaks!", "It is red, and it was red.", "Y", "N", ""]
TOKENIZER = tiny_models.byte_tokenizer()


class Saved(NamedTuple):
    reference: Any
    folder: Any

    def load(self, tuning=None, **options):
        return LocalModel(TransformersModel(model_id=str(self.folder), **options), tuning)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(name):
        folder = tmp_path_factory.mktemp(name)
        return Saved(tiny_models.save_model(name, folder), folder)

    return save


def coalitions(count, seed=0, system="Answer briefly, and be polite about it."):
    choose = random.Random(seed).random
    texts = [" ".join(WORDS), "", *(" ".join(w for w in WORDS if choose() < 0.5) for _ in range(count - 2))]
    return [Conversation((Message("system", system), Message("user", text))) for text in texts]


def ids(prompt):
    messages = [{"role": message.role, "content": message.content} for message in prompt.messages]
    return TOKENIZER.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def collect(stream):
    results = sorted(chain.from_iterable(stream), key=lambda item: item[0])
    assert [number for number, _ in results] == list(range(len(results)))
    return [result for _, result in results]


def check_scores(model, reference, prompts, answers):
    scores = collect(model.score(prompts, answers, prompts[0]))
    full = predictions(reference, ids(prompts[0]), TOKENIZER.encode(answers[0])).exp()
    for prompt, score in zip(prompts, scores, strict=True):
        for answer, logprobs in zip(map(TOKENIZER.encode, answers), score.logprobs, strict=True):
            expected = predictions(reference, ids(prompt), answer)[range(len(answer)), answer]
            assert logprobs == pytest.approx(expected.tolist(), abs=2e-4)
            assert abs(sum(logprobs) - expected.sum()) <= 1e-4 * len(answer)
        own = predictions(reference, ids(prompt), TOKENIZER.encode(answers[0])).exp()
        assert score.divergences == pytest.approx(
            np.nan_to_num(jensenshannon(own, full, axis=1)) ** 2, abs=2e-5
        )


def check_generations(model, reference, prompts, max_new_tokens, draft=None):
    generations = collect(model.generate(prompts, max_new_tokens, logprobs=True, draft=draft))
    for prompt, generation in zip(prompts, generations, strict=True):
        tokens, logprobs = greedy(reference, ids(prompt), max_new_tokens)
        assert generation.text == TOKENIZER.decode(tokens, skip_special_tokens=True)
        assert generation.cut_off == (END not in tokens)
        assert generation.logprobs == pytest.approx(
            logprobs[: max(1, len(tokens) - (END in tokens))], abs=2e-4
        )
    return generations


@pytest.mark.parametrize("name", TREE | PLAIN)
def test_every_kind_of_model_agrees_with_one_prompt_at_a_time(saved, name):
    model = saved(name).load(CRAMPED)
    assert model.describe()["path"] == ("prefix_tree" if name in TREE else "plain")
    assert architecture_of(saved(name).reference.config.to_dict()).guides == (name in TREE)
    check_scores(model, saved(name).reference, coalitions(6), ANSWERS)
    check_generations(model, saved(name).reference, coalitions(6), 6)


def test_longrope_switches_by_the_length_of_each_sequence_even_within_an_answer(saved):
    lengths = [SWITCH - 9, SWITCH - 3, SWITCH - 1, SWITCH, SWITCH + 1]
    markup = len(ids(Conversation((Message("user", ""),))))
    prompts = [Conversation((Message("user", ("kettle " * 20)[: length - markup]),)) for length in lengths]
    model = saved("longrope").load(CRAMPED)
    check_scores(model, saved("longrope").reference, prompts, ["ab"])
    check_generations(model, saved("longrope").reference, prompts, 6)


@pytest.mark.parametrize("onednn", [False, True][: 1 + torch.backends.mkldnn.is_available()])
@pytest.mark.parametrize("name", ["llama-biased", "gpt2"])
def test_products_of_one_row_or_many_agree_in_either_library(saved, name, onednn):
    model = saved(name).load(CRAMPED._replace(pass_tokens=900, onednn=onednn), device="cpu")
    check_scores(model, saved(name).reference, coalitions(16), ANSWERS[:3])
    check_generations(model, saved(name).reference, coalitions(2)[:1], 6)


@pytest.mark.parametrize("seed", range(6))
def test_no_batch_size_changes_a_result(saved, seed):
    pick = random.Random(seed).choice
    tuning = Tuning(
        *map(pick, [(5, 37, 900), (7, 900), (3, 64), (0, 1 << 20), (1, 3, 64), (0, 40), (1, 1 << 20)])
    )
    model = saved("llama").load(tuning)
    for system in pick(["", "Be brief. " * 9]), "Be brief. " * 5 + "Or not.":
        check_scores(model, saved("llama").reference, coalitions(8, seed, system), ANSWERS[seed % 4 :][:2])
        check_generations(model, saved("llama").reference, coalitions(8, seed, system), pick([1, 9]))


@pytest.mark.parametrize("tokens", [64, 4096])
def test_long_prompts_that_share_nothing(saved, tokens):
    prompts = [Conversation((Message("user", f"{number} kettle, " * 44),)) for number in range(10)]
    model = saved("llama").load(CRAMPED._replace(pass_tokens=tokens, group_tokens=tokens, rows=16))
    check_scores(model, saved("llama").reference, prompts, ANSWERS[:1])
    check_generations(model, saved("llama").reference, prompts[:3], 3)


def test_a_prompt_of_no_tokens_follows_the_stop_token(tmp_path):
    reference = tiny_models.save_model("llama", tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    (score,) = collect(
        Saved(reference, tmp_path).load().score([Conversation((Message("user", ""),))], ["ab"])
    )
    answer = TOKENIZER.encode("ab")
    assert score.logprobs[0] == pytest.approx(predictions(reference, [END], answer)[[0, 1], answer], abs=1e-4)


@pytest.mark.parametrize("name", ["llama", "hybrid"])
def test_answers_of_different_lengths_finish_in_one_batch(saved, name):
    generations = check_generations(saved(name).load(), saved(name).reference, coalitions(12), 24)
    assert len({len(generation.logprobs) for generation in generations}) > 1


@pytest.mark.parametrize("name", ["llama", "hybrid"])
def test_an_answer_that_ends_at_once_holds_the_stop_tokens_logprob(saved, name, tmp_path):
    reference = tiny_models.save_model(name, tmp_path)
    prompts = coalitions(2)[:1]
    (first,), logprobs = greedy(reference, ids(prompts[0]), 1)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [first, END]}))
    (generation,) = collect(Saved(reference, tmp_path).load().generate(prompts, 5, logprobs=True))
    assert (generation.text, generation.logprobs) == ("", pytest.approx(logprobs, abs=1e-4))
    assert not generation.cut_off


def test_the_publishers_sampling_settings_do_not_apply(tmp_path):
    reference = tiny_models.save_model("hybrid", tmp_path)
    settings = {"eos_token_id": END, "do_sample": True, "temperature": 9.0, "repetition_penalty": 9.0}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    check_generations(Saved(reference, tmp_path).load(), reference, coalitions(3), 12)


@pytest.mark.parametrize("name", ["llama", "hybrid"])
def test_the_context_is_a_limit_and_never_a_truncation(saved, name):
    model, prompts = saved(name).load(), coalitions(3)
    length = len(ids(prompts[0]))
    room = CONTEXT - length
    assert len(collect(model.score(prompts, ["a" * room]))[0].logprobs[0]) == room
    for stream in (
        model.score(prompts, ["a", "a" * (room + 1)]),
        model.score(prompts[1:], ["a" * (room + 1)], prompts[0]),
        model.generate(prompts, room + 1),
    ):
        with pytest.raises(RequestError, match=rf"^snapshot: .*{length} tokens.* {room + 1} .* {CONTEXT}\."):
            next(stream)


def test_results_do_not_depend_on_earlier_or_abandoned_calls(saved, monkeypatch):
    monkeypatch.setattr(pacing, "HEARTBEAT_SECONDS", -1)
    model, prompts = saved("llama").load(CRAMPED), coalitions(6)
    cold = list(model.score(prompts, ANSWERS))
    warm = list(model.score(prompts, ANSWERS))
    assert len(warm) < len(cold), "the shared prefix was computed again"
    assert collect(warm) == collect(cold)
    for steps in range(1, 12):
        stream = model.generate(coalitions(4, system="Answer briefly, or at any length you like."), 5)
        for _ in range(steps):
            next(stream)
        stream.close()
        assert collect(model.score(prompts, ANSWERS)) == collect(cold)


def test_two_streams_can_be_read_in_turns(saved):
    model = saved("llama").load(CRAMPED)
    calls = [(coalitions(6), ANSWERS), (coalitions(6, system="Say anything at all, at length."), ANSWERS)]
    in_turns = zip(*zip_longest(*(model.score(*call) for call in calls), fillvalue=[]), strict=True)
    assert list(map(collect, in_turns)) == [collect(model.score(*call)) for call in calls]


def test_usage_counts_every_prompts_tokens(saved):
    model, prompts = saved("llama").load(), coalitions(3)
    collect(model.score(prompts, ["abc"]))
    collect(model.generate(prompts, 1))
    nodes = {tuple(ids(prompt)[: last + 1]) for prompt in prompts for last in range(len(ids(prompt)))}
    assert model.usage() == {
        "computed_tokens": 2 * len(nodes) + 6,
        "prompt_tokens": 2 * sum(len(ids(p)) for p in prompts) + 9,
        "completion_tokens": 3,
    }
    assert collect(model.score([], ["abc"])) == collect(model.generate([], 4)) == []
    assert [score.logprobs for score in collect(model.score(prompts, [""]))] == [[[]]] * 3


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_close_and_recorded(saved, dtype):
    exact, half = saved("llama").load(), saved("llama").load(dtype=dtype)
    payoffs = [
        [np.mean(s.logprobs) for s in collect(m.score(coalitions(4), ANSWERS[:1]))] for m in (exact, half)
    ]
    assert 1e-5 < np.abs(np.subtract(*payoffs)).max() < 0.2
    assert half.describe()["dtype"] == dtype


def test_a_folders_revision_follows_its_weights(tmp_path):
    folder = Saved(tiny_models.save_model("llama", tmp_path), tmp_path)
    before = folder.load().describe()
    assert before == folder.load().describe()
    assert before["libraries"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    folder.reference.lm_head.weight[0, 0] += 1
    folder.reference.save_pretrained(tmp_path)
    assert folder.load().describe()["revision"] != before["revision"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_hidden_layers": 3}, "lacks 9 of its weights"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "custom code"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(tmp_path, change, cause):
    folder = Saved(tiny_models.save_model("llama", tmp_path), tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (tmp_path / "own.py").write_text("raise SystemExit('ran')")
    with pytest.raises(BackendError, match=cause):
        folder.load()
