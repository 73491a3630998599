"""Real models with default settings. They take minutes, so they run only with `MEDIA_MODELS=1`."""

import os
import subprocess
from io import BytesIO

import numpy as np
import pytest
import soundfile

from apportion import Catalog, explain
from tests.engine.builders import assistant
from tests.media.samples import audio, drawing, image, recorded, showing

pytestmark = [
    pytest.mark.skipif(not os.environ.get("MEDIA_MODELS"), reason="set MEDIA_MODELS=1"),
    pytest.mark.timeout(900),
]
MODELS = ("HuggingFaceTB/SmolVLM-256M-Instruct", "openai/whisper-tiny")
CATALOG = Catalog(models=[{"kind": "transformers", "model_id": one} for one in MODELS])


def strongest(found):
    return found.labels[np.argmax(found.values)]


def test_smolvlm_names_the_image_and_then_the_region_that_holds_a_shape():
    empty, disc = drawing((640, 480), colour="white"), drawing((640, 480), (60, 280, 220, 440))
    asked = showing(image(empty), image(disc), "What shape is drawn, and in what colour?")
    request = {"messages": [asked, assistant("A red circle.")], "config": {"explanation": {"zoom": 1}}}
    result = explain(request, CATALOG)
    assert strongest(result).text == "[image 2]"
    assert (result.citations[0].support, result.citations[0].sources[0]) == ("prompt", 1)
    assert strongest(result.zoom[0]).text == "[image 2, bottom left]"


def spoken(text):
    """Needs espeak-ng, which writes 22,050 samples a second."""
    wav = subprocess.run(["espeak-ng", "-s", "140", "--stdout", text], capture_output=True, check=True).stdout
    return soundfile.read(BytesIO(wav))[0]


def test_whisper_names_the_stretch_in_which_a_word_is_spoken():
    phrases = (
        "The meeting is on Friday.",
        "Please bring",
        "an umbrella",
        "and some water.",
        "We start at nine.",
    )
    said = list(map(spoken, phrases))
    ends = np.cumsum([0, *map(len, said)]) / 22_050
    asked = showing(audio(recorded(np.concatenate(said), 22_050)))
    heard = explain({"messages": [asked]}, CATALOG)
    first = heard.citations[0]
    assert ("Friday" in first.text, first.support) == (True, "prompt")
    assert np.mean(heard.labels[first.sources[0]].seconds) < ends[1]
    word = {"explanation": {"value_options": {"answer_span": {"quote": "umbrella"}}}}
    log = {
        "messages": [
            asked,
            assistant("The meeting is on Friday. Please bring an umbrella and some water. We start at nine."),
        ]
    }
    assert strongest(explain(log | {"config": word}, CATALOG)).seconds == pytest.approx(ends[2:4], abs=0.3)
