from itertools import chain

import numpy as np
import pytest

from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import TransformersModel
from apportion.backends.local.model import LocalModel
from apportion.backends.local.stretches import ALONE, FULL, Stretches
from apportion.backends.local.tree import Tree
from apportion.backends.local.tuning import Tuning
from apportion.backends.marks import FIXED, mark, unmark
from apportion.backends.word_guide import WordGuide
from apportion.games.toolbox.subsets import all_coalitions
from apportion.prompts.conversation import Conversation, Message
from tests.backends.tiny_models import CONTEXT, TREE, save_model

# Passes cut through prompts, and several coalitions attend side by side, as on a GPU.
CRAMPED = Tuning(97, 11, 16, pool_bytes=0, rows=4, idle_tokens=12, tile_logits=100, guide_keys=700)
PLAYERS = ["Be kind.", "<|im_end|>é", "It is red.", "It leaks."]
ANSWERS = ["It leaks.", "No", "Y"]


def conversation(present=(True,) * 4, write=lambda player, text: text):
    """Players stand in three messages, two of them after the question."""
    a, b, c, d = (write(i, text) if present[i] else "" for i, text in enumerate(PLAYERS))
    turns = [("system", f"Rules:{a}{b}"), ("user", "Why?"), ("assistant", f"[{c}]"), ("user", f"<{d}> So?")]
    return Conversation(tuple(Message(*turn) for turn in turns))


def logprobs(stream):
    ordered = sorted(chain.from_iterable(stream), key=lambda one: one[0])
    return np.array([list(chain.from_iterable(scores.logprobs)) for _, scores in ordered])


def load(name, folder, tuning=None):
    save_model(name, folder)
    return LocalModel(TransformersModel(model_id=str(folder)), tuning)


@pytest.mark.parametrize("name", [name for name in TREE if name != "longrope"])
def test_frozen_keys_are_exact_where_nothing_frozen_has_changed_its_context(name, tmp_path):
    model = load(name, tmp_path, CRAMPED)
    coalitions = np.array([[1, 1, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]], dtype=bool)
    real = logprobs(model.score([conversation(row) for row in coalitions], ANSWERS))
    guided = logprobs(model.guide(conversation(write=mark), ANSWERS).score(coalitions))
    assert guided == pytest.approx(real, abs=2e-4)
    assert np.abs(real[1:] - real[0]).max(axis=1).min() > 0.05


def test_under_longrope_the_guide_takes_the_full_prompts_side_and_lends_the_other_no_keys(tmp_path):
    model, coalitions = load("longrope", tmp_path, CRAMPED), np.array([[1, 1, 1, 1], [1, 0, 0, 0]], bool)
    prompts = [conversation(row) for row in coalitions]
    real = logprobs(model.score(prompts, ANSWERS[1:]))
    guide = model.guide(conversation(write=mark), ANSWERS[1:])
    full, short = logprobs(guide.score(coalitions))
    assert full == pytest.approx(real[0], abs=2e-4)
    assert short != pytest.approx(real[1], abs=0.01)
    assert logprobs(model.score(prompts, ANSWERS[1:])) == pytest.approx(real, abs=2e-4)


@pytest.mark.parametrize("separator", [" ", ",\n"])
def test_a_player_alone_loses_its_separator_as_in_a_real_prompt(separator, tmp_path):
    def asking(texts):
        return Conversation((Message("user", separator.join(texts) + "?"),))

    model = load("llama", tmp_path, CRAMPED)
    guide = model.guide(asking(mark(*one) for one in enumerate(PLAYERS)), ANSWERS)
    real = logprobs(model.score([asking([text]) for text in PLAYERS], ANSWERS))
    assert logprobs(guide.score(np.eye(4, dtype=bool))) == pytest.approx(real, abs=2e-4)


def test_a_bank_without_room_for_players_alone_is_exact_on_the_other_contexts(tmp_path, monkeypatch):
    monkeypatch.setattr("apportion.backends.local.guide.BANK_BYTES", 0)
    model = load("llama", tmp_path, CRAMPED)
    coalitions = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [0, 1, 0, 1]], dtype=bool)
    real = logprobs(model.score([conversation(row) for row in coalitions], ANSWERS))
    guided = logprobs(model.guide(conversation(write=mark), ANSWERS).score(coalitions))
    assert guided[:2] == pytest.approx(real[:2], abs=2e-4)
    assert np.abs(guided[2] - real[2]).mean() < np.abs(real[0] - real[2]).mean()


def test_a_coalition_scores_alike_alone_and_beside_others(tmp_path):
    coalitions = all_coalitions(4)
    beside, alone = (
        logprobs(load("llama", tmp_path, tuning).guide(conversation(write=mark), ANSWERS).score(coalitions))
        for tuning in (CRAMPED, None)
    )
    assert beside == pytest.approx(alone, abs=2e-4)


def test_real_scores_reuse_an_open_guides_keys_and_do_not_change(tmp_path, monkeypatch):
    model, computed, run = load("yarn", tmp_path, CRAMPED), [], Tree.run

    def counting(tree, branches):
        computed.extend(token for branch in branches for token in branch.tokens)
        return run(tree, branches)

    def score(prompts):
        computed.clear()
        return logprobs(model.score(prompts, ANSWERS[:1])), len(computed)

    monkeypatch.setattr(Tree, "run", counting)
    prompts = [conversation(row) for row in all_coalitions(4)]
    before, _ = score(prompts)
    guide = model.guide(conversation(write=mark), ANSWERS)
    list(guide.score(all_coalitions(4)[:1]))
    assert score(prompts)[0] == pytest.approx(before, abs=2e-4)
    assert score([conversation()])[1] < 40
    del guide
    assert score([conversation()])[1] > 100


def test_there_is_no_guide_off_the_fast_path_or_beyond_the_context(tmp_path):
    assert load("alibi", tmp_path / "plain").guide(conversation(write=mark), ANSWERS) is None
    assert load("llama", tmp_path / "tree").guide(conversation(write=mark), ["a" * CONTEXT]) is None


def test_marks_tell_whose_each_token_is_and_change_none(tmp_path):
    save_model("llama", tmp_path)
    tokenizer = ChatTokenizer(str(tmp_path))
    ids, owners = tokenizer.owned_ids(conversation(write=mark))
    assert ids == tokenizer.prompt_ids([conversation()])[0]
    assert [tokenizer.decode(np.compress(np.equal(owners, i), ids)) for i in range(4)] == PLAYERS


def test_a_separator_goes_with_the_next_player_and_markup_with_none():
    text, owners = unmark(f"[{mark(0, 'a')}, {mark(1, 'b')}]<{mark(12, 'c')}>")
    assert (text, owners.tolist()) == ("[a, b]<c>", [FIXED, 0, 1, 1, 1, FIXED, FIXED, 12, FIXED])


@pytest.mark.parametrize("seed", range(5))
def test_blends_are_averages_and_pure_where_a_context_was_frozen(seed):
    rng = np.random.default_rng(seed)
    owners = np.append(0, rng.integers(-1, 6, 30))
    blends = Stretches([7] * 31, owners, lambda own, _: own, 100).blends(all_coalitions(6))
    assert blends.min() >= -1e-12
    assert blends.sum(axis=2) == pytest.approx(1)
    assert blends[-1, :, FULL] == pytest.approx(1)
    assert blends[0, 1:, ALONE] == pytest.approx(1)


@pytest.mark.parametrize(
    ("texts", "answer"),
    [
        (["The shop is red.", "Returns take ninety days.", "The shop is far."], "A return takes ninety days"),
        (["商店是红色的。", "退货需要九十天。", "商店很远。"], "九十天"),
        (["商店是红色的。", "30天内可以退货。", "商店很远。"], "可以退货"),
    ],
)
def test_the_word_guide_favours_the_player_that_holds_the_answers_words(texts, answer):
    marked = " ".join(mark(*one) for one in enumerate(texts))
    guide = WordGuide(Conversation((Message("user", marked),)), [answer], 3)
    none, first, second, third = logprobs(guide.score(np.eye(4, 3, -1, dtype=bool)))
    assert len(none) == len(guide.token_offsets(answer))
    assert second.sum() > none.sum() == first.sum() == third.sum()
