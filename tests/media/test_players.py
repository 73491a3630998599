"""Images, regions and stretches as players, and what a server gets of each coalition."""

from itertools import pairwise, product

import numpy as np
import PIL
import pytest

from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.media.pauses import pieces
from apportion.provenance import provenance
from apportion.verification import recompute
from tests.backends.api_jobs import asking, declared, job, planned_job
from tests.backends.fake_server import completion, serving
from tests.engine.builders import assistant, chat, plan, players, refusal, user
from tests.media.samples import (
    QUESTION,
    audio,
    bursts,
    drawing,
    image,
    noise,
    picture_in,
    recorded,
    samples_in,
    showing,
)

DISC, TONES = image(drawing()), audio(recorded(bursts()))
BLUE = image(drawing(colour="blue"))


def parts_in(body, kind):
    lists = [one["content"] for one in body["messages"] if isinstance(one["content"], list)]
    return [part for parts in lists for part in parts if part["type"] == kind]


def sees_red(body):
    pixels = [np.asarray(picture_in(part)).reshape(-1, 3) for part in parts_in(body, "image_url")]
    return completion("red" if any((one == (255, 0, 0)).all(axis=1).any() for one in pixels) else "nothing")


def test_by_default_an_image_is_one_player_and_the_question_is_held():
    summary = plan(chat(showing("It rained all day.", DISC, "Here is another.", BLUE, QUESTION))).summary()
    assert [one.text for one in summary.players] == [
        "It rained all day.",
        "[image 1]",
        "Here is another.",
        "[image 2]",
    ]
    assert [one.medium for one in summary.players] == [None, "image", None, "image"]
    assert [one.text for one in summary.fixed] == [QUESTION]
    assert players(chat(showing(DISC, "caption please"))) == players(chat(showing(DISC))) == ["[image 1]"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"players": "tokens"}, ["Compare", "[image 1]", "with", "\ufffc", "this."]),
        ({"players": "paragraphs"}, ["Compare … with \ufffc this.", "[image 1]"]),
        ({"players": "messages"}, ["Compare\n[image 1]\nwith \ufffc this."]),
        ({"spans": [{"message_index": 0, "start": 8, "end": 9}]}, ["[image 1]"]),
    ],
)
def test_each_division_keeps_an_image_apart_from_a_character_that_looks_like_one(settings, expected):
    planned = plan(chat(showing("Compare", DISC, "with \ufffc this."), **settings))
    game = planned.subject.game
    assert [one.text for one in planned.subject.labels] == expected
    coalitions = np.array(list(product([True, False], repeat=len(expected))))
    prompts = game.renderer.render(coalitions)
    assert prompts[0] == game.prompt
    owner = next(n for n, text in enumerate(expected) if "[image" in text)
    assert [len(one.media) for one in prompts] == coalitions[:, owner].tolist()


def test_an_absent_region_has_the_backgrounds_colour_and_the_image_goes_with_the_last():
    planned = plan(chat(showing(DISC, QUESTION), regions=2))
    assert [(one.text, one.region) for one in planned.subject.labels[1:3]] == [
        ("[image 1, top right]", (0.5, 0, 1, 0.5)),
        ("[image 1, bottom left]", (0, 0.5, 0.5, 1)),
    ]
    without, alone, none = planned.subject.game.renderer.render(
        np.array([[1, 0, 1, 1], [0, 1, 0, 0], [0] * 4], bool)
    )
    shown = [np.asarray(one.file.picture(one.hidden)) for one in (*without.media, *alone.media)]
    assert (shown[0] == 255).all()
    assert (shown[1] == np.asarray(drawing())).all()
    assert (none.messages[0].content, none.media) == (QUESTION, [])
    assert refusal(chat("No image.", regions=2)).field == "config.explanation.regions"


@pytest.mark.parametrize("hiss", [0, 0.03])
def test_a_recording_is_cut_in_its_pauses(hiss):
    labels = plan(chat(showing(audio(recorded(bursts(hiss=hiss)))))).subject.labels
    assert np.allclose([one.seconds for one in labels], [(0, 0.8), (0.8, 1.6), (1.6, 2.4)], atol=0.03)
    assert labels[0].text.startswith("[audio 1, 0.00-0.")


def test_pieces_cover_any_recording_within_their_number():
    rng = np.random.default_rng(0)
    for _ in range(40):
        loudness = np.repeat(rng.random(60) ** rng.integers(0, 9), rng.integers(1, 4000))
        samples, most = (
            (loudness * rng.standard_normal(len(loudness))).astype(np.float32),
            rng.integers(1, 25),
        )
        cuts = pieces(samples, None, most)
        assert (cuts[0][0], cuts[-1][1]) == (0, len(samples) / 16_000)
        assert len(cuts) <= most
        assert all(left[0] < left[1] == right[0] < right[1] for left, right in pairwise(cuts))
    assert pieces(np.zeros(80_000, np.float32), None, 24) == [(0, 5)]
    assert len(pieces(rng.standard_normal(80_000).astype(np.float32), None, 24)) >= 4


def test_a_server_names_the_image_and_then_its_region_and_the_record_verifies_without_it():
    with serving(sees_red) as server:
        planned = planned_job(server, showing(BLUE, DISC, QUESTION), assistant("red"), zoom=1)
        result = run(planned, ledger := Ledger())
    assert result.values == pytest.approx([0, 1])
    [zoom] = result.zoom
    assert (zoom.player, zoom.labels[np.argmax(zoom.values)].text) == (1, "[image 2, top right]")
    assert max(zoom.values) == pytest.approx(1, abs=0.1)
    assert recompute(planned.summary(), ledger, result) == []
    assert [showing(BLUE, DISC, QUESTION)] in [body["messages"] for body in server.bodies]
    assert provenance(planned.summary(), ledger, repr).libraries["pillow"] == PIL.__version__


def test_a_server_hears_silence_for_an_absent_stretch():
    def hears_the_second(body):
        [samples] = map(samples_in, parts_in(body, "input_audio"))
        assert len(samples) == 38_400
        return completion("tone" if samples[17_000:19_000].any() else "nothing")

    with serving(hears_the_second) as server:
        result = job(server, showing(TONES, QUESTION), assistant("tone"), zoom=1)
    assert result.values == pytest.approx([0, 1, 0])
    parts = result.zoom[0].labels
    assert (parts[0].seconds[0], parts[-1].seconds[1]) == result.labels[1].seconds


def test_a_tools_image_reaches_a_server_as_the_users_after_all_results():
    calls = [{"id": name, "function": {"name": "look", "arguments": "{}"}} for name in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "a", "content": [DISC]},
        {"role": "tool", "tool_call_id": "b", "content": "Fine."},
    ]
    with serving(sees_red) as server:
        result = job(
            server, user(QUESTION), {"role": "assistant", "tool_calls": calls}, *results, assistant("red")
        )
    sent = [[(one["role"], one["content"]) for one in body["messages"][2:]] for body in server.bodies]
    assert max(sent, key=lambda messages: (len(messages), len(str(messages)))) == [
        ("tool", "[image]"),
        ("tool", "Fine."),
        ("user", [DISC]),
    ]
    assert (result.labels[0].text, result.labels[0].document, result.values[0]) == (
        "[image 1]",
        0,
        pytest.approx(1),
    )


def test_the_check_for_a_cut_prompt_keeps_the_image():
    def counts(body):
        words = sum(len(part["text"].split()) for part in parts_in(body, "text"))
        return sees_red(body) | {"usage": {"prompt_tokens": 85 + words, "completion_tokens": 1}}

    with serving(counts) as server:
        job(server, showing("word " * 210, DISC), assistant("red"), players="messages")
    assert [len(parts_in(body, "image_url")) for body in server.bodies[:2]] == [1, 1]
    assert len(server.bodies) == 4


def test_the_plan_counts_media_and_picks_a_model_that_takes_them():
    with serving(sees_red) as server:
        small, large = (
            planned_job(server, showing(image(drawing(size)), QUESTION), assistant("red")).cost.tokens.prompt
            for size in ((64, 48), (1000, 750))
        )
        assert large - small == pytest.approx(1000 - 85, abs=2)
        request = asking(showing(TONES), assistant("tone"), value_fn=None)
        # Its completions route takes no media, so it cannot score them.
        assert plan(request, declared(server, scoring="text")).config.explanation.value_fn == "entailment"
        deaf = declared(server, media=["image"])
        both = deaf.model_copy(
            update={"models": [*deaf.models, declared(server).models[0].model_copy(update={"model_id": "n"})]}
        )
        assert "cannot hear audio" in refusal(request, deaf).message
        assert plan(request, both).declaration.model_id == "n"


def test_two_images_are_two_prompts():
    first, second = (plan(chat(showing(image(noise(seed)), QUESTION))).subject for seed in (0, 1))
    assert first.labels == second.labels
    assert first.fingerprint != second.fingerprint


def test_no_guide_plays_where_it_is_blind_to_the_media_and_the_text_is_short():
    large = image(drawing((1000, 750)))
    zoomed = plan(chat(showing(large, large, "One. Two. Three. Four.", QUESTION), zoom=1))
    for game, n, evaluations in ((zoomed, 6, 24), (zoomed.zoom, 5, 20)):
        assert (game.task.n, game.task.budget, game.guide_evaluations) == (n, evaluations, 0)
    assert plan(chat(showing(large, "Some more words here. " * 60, QUESTION))).guide_evaluations
