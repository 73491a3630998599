"""Local models that see or hear give what transformers gives, and share only what is the same."""

from itertools import product

import numpy as np
import pytest
import torch

from apportion import Catalog, RequestError, explain
from apportion.backends.declarations import TransformersModel
from apportion.backends.loading import load
from apportion.backends.local import pictures
from apportion.backends.marks import mark
from apportion.backends.reuse import on_behalf_of
from apportion.media.images import ImageFile
from apportion.prompts.conversation import Conversation, Medium, Message, Text
from tests.engine.builders import assistant, chat, plan, refusal
from tests.media.samples import QUESTION, audio, bursts, image, noise, recorded, saved, showing
from tests.media.tiny_models import SEEING, save_hearing, save_seeing

ANSWER = "A disc."


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """For each family: its declaration, and transformers' own model and processor."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in SEEING}
    return {
        kind: (TransformersModel(model_id=str(folder)), *save_seeing(kind, folder))
        for kind, folder in folders.items()
    }


def prompt_of(*parts):
    own = (Text(one) if isinstance(one, str) else Medium(ImageFile(saved(one), "")) for one in parts)
    return Conversation((Message("user", tuple(own)),))


def in_order(stream):
    return [result for _, result in sorted(pair for chunk in stream for pair in chunk)]


def scores(model, prompts):
    return np.array([one.logprobs[0] for one in in_order(model.score(prompts, [ANSWER]))])


def their_inputs(processor, parts):
    content = [
        {"type": "text", "text": one} if isinstance(one, str) else {"type": "image", "image": one}
        for one in parts
    ]
    return processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )


def their_scores(model, processor, parts):
    inputs = their_inputs(processor, parts)
    answer = torch.tensor([processor.tokenizer.encode(ANSWER, add_special_tokens=False)])
    after = {"input_ids": answer, "attention_mask": torch.ones_like(answer), "token_type_ids": 0 * answer}
    inputs |= {name: torch.hstack([inputs[name], more]) for name, more in after.items() if name in inputs}
    logits = model(**inputs).logits[0, -answer.shape[1] - 1 : -1]
    return logits.log_softmax(-1).gather(1, answer.T)[:, 0].numpy()


@pytest.mark.parametrize("kind", SEEING)
def test_scores_and_answers_are_those_of_transformers(seeing, kind):
    declaration, theirs, processor = seeing[kind]
    first, second = noise(0), noise(1, (80, 40))
    cases = [
        (first, QUESTION),
        (second, QUESTION),
        ("Compare", first, "with", second),
        (second, first),
        (QUESTION,),
    ]
    prompts, ours = [prompt_of(*parts) for parts in cases], load(declaration)
    assert scores(ours, prompts) == pytest.approx(
        np.array([their_scores(theirs, processor, one) for one in cases]), abs=1e-4
    )
    for parts, generation in zip(
        cases[:3], in_order(ours.generate(prompts[:3], 4, logprobs=True)), strict=True
    ):
        written = theirs.generate(
            **their_inputs(processor, parts),
            max_new_tokens=4,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert generation.logprobs == pytest.approx(
            [one.log_softmax(-1).max().item() for one in written.logits], abs=1e-4
        )


def test_two_images_never_share_keys_even_after_the_first_is_forgotten(seeing, monkeypatch):
    declaration, theirs, processor = seeing["idefics3"]
    ours = load(declaration)
    assert ours.describe()["path"] == "prefix_tree"
    monkeypatch.setattr(pictures, "_KEPT_BYTES", 0)
    # Long enough for the tree to keep a trunk between calls. The images differ in one tile alone.
    images, text = [noise(2) for _ in range(3)], "word " * 60
    for number, one in enumerate(images):
        one.paste(noise(10 + number, (24, 24)), (40, 40))
    expected = np.array([their_scores(theirs, processor, (one, text)) for one in images])
    assert np.ptp(expected, axis=0).max() > 1e-2
    prompts = [prompt_of(one, text) for one in images]
    assert scores(ours, prompts) == pytest.approx(expected, abs=1e-4)
    assert np.vstack([scores(ours, [one]) for one in prompts]) == pytest.approx(expected, abs=1e-4)


def test_a_job_encodes_each_distinct_tile_once(seeing, monkeypatch):
    declaration = seeing["idefics3"][0]
    encoded, run_encoder = [], pictures.Pictures._run_encoder
    monkeypatch.setattr(
        pictures.Pictures, "_run_encoder", lambda *given: encoded.append(1) or run_encoder(*given)
    )
    request = chat(
        showing("It rained.", image(noise(3, (50, 50))), "It was cold.", QUESTION),
        assistant(ANSWER),
        backend={},
    )
    whole = explain(request, Catalog(models=[declaration]))
    assert (whole.evaluations, len(encoded)) == (8, 4 + 1)
    request["config"]["explanation"] |= {"regions": 2, "estimator": "exact"}
    cut = explain(request, Catalog(models=[declaration]))
    # One blank tile, and the small copy of each image with one to three regions hidden.
    assert (cut.evaluations, len(encoded)) == (64, 5 + 1 + 14)
    assert (cut.base_value, cut.grand_value) == pytest.approx((whole.base_value, whole.grand_value), abs=1e-5)
    assert len(cut.citations[0].values) == 6
    # Or its time would show a tenant which images another has sent.
    with on_behalf_of("another"):
        scores(load(declaration), [prompt_of(noise(3, (50, 50)))])
    assert len(encoded) == 20 + 5


def test_images_past_the_context_are_refused_before_any_is_encoded(seeing, monkeypatch):
    monkeypatch.delattr(pictures.Pictures, "_run_encoder")
    with pytest.raises(RequestError, match="context"):
        scores(load(seeing["idefics3"][0]), [prompt_of(*map(noise, range(20, 30)))])


def test_a_users_placeholder_is_text(seeing):
    ours = load(seeing["llava"][0])
    spelt, shown = scores(ours, [prompt_of(noise(0), "<image>"), prompt_of(noise(0), noise(0))])
    assert np.abs(spelt - shown).max() > 1e-3


def test_frozen_keys_guide_a_job_with_whole_images(seeing):
    declaration = seeing["llava"][0]
    request = chat(
        showing("One. Two.", image(noise(4)), "Three. Four.", image(noise(5)), QUESTION),
        assistant(ANSWER),
        backend={},
    )
    game, ours = plan(request, Catalog(models=[declaration])).subject.game, load(declaration)
    ends = np.array([[True] * 6, [False] * 6])
    guide = ours.guide(game.renderer.marked(mark), [ANSWER])
    guessed = np.array([one.logprobs[0] for one in in_order(guide.score(ends))])
    assert guessed[0] == pytest.approx(scores(ours, game.renderer.render(ends))[0], abs=1e-4)
    assert explain(request, Catalog(models=[declaration])).audit.guide.kind == "frozen_keys"


def test_whisper_scores_as_transformers_does_with_silence_for_absent_stretches(tmp_path):
    theirs, extractor, tokenizer = save_hearing(tmp_path)
    catalog = Catalog(models=[TransformersModel(model_id=str(tmp_path))])
    tones = np.round(32_768 * bursts()).astype(np.int16)
    request = chat(
        showing("Ada Bo", audio(recorded(tones))),
        assistant("Hi"),
        backend={},
        players="tokens",
    )
    planned = plan(request, catalog)
    coalitions = np.array([[a, 1, 1, b, 1] for a, b in product((1, 0), repeat=2)], bool)
    ours = in_order(load(planned.declaration).score(planned.subject.game.renderer.render(coalitions), ["Hi"]))

    def heard(samples):
        return extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features

    start, end = (round(16_000 * second) for second in planned.subject.labels[3].seconds)
    language = int(theirs.detect_language(heard(tones / 32_768)))
    for (named, _, _, spoken, _), scored in zip(coalitions, ours, strict=True):
        samples, answer = tones / 32_768, tokenizer.encode(" Hi")
        samples[start:end] *= spoken
        opening = [259, *tokenizer.encode(" Ada Bo" if named else " Bo"), 258, language, 262, 263]
        logits = theirs(heard(samples), decoder_input_ids=torch.tensor([opening + answer])).logits[0, -4:-1]
        assert scored.logprobs[0] == pytest.approx(
            logits.log_softmax(-1)[range(3), answer].tolist(), abs=1e-4
        )
    assert "there is none" in refusal(chat("Hello.", backend={}), catalog).message
    assert (
        "hears 30 at once"
        in refusal(chat(showing(audio(recorded(np.zeros(3100), 100))), backend={}), catalog).message
    )
