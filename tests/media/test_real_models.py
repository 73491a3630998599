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
    said = list(map(spoken, ("The meeting is on Friday.", "Please bring an umbrella.", "We start at nine.")))
    log = {"messages": [showing(audio(recorded(np.concatenate(said), 22_050)))]}
    ends = np.cumsum([0, *map(len, said)]) / 22_050
    result = explain(log, CATALOG)
    assert "umbrella" in result.answer
    assert len(result.citations) == 3
    for citation, start, end in zip(result.citations, ends, ends[1:], strict=False):
        assert citation.support == "prompt"
        assert start < np.mean(result.labels[citation.sources[0]].seconds) < end
    word = {"value_options": {"answer_span": {"quote": "umbrella"}}}
    first, last = strongest(explain(log | {"config": {"explanation": word}}, CATALOG)).seconds
    # The word is the last third of its sentence, before 0.4 s of silence.
    assert ends[1] - 0.4 < first < ends[2] - 0.7 < last < ends[2] + 0.1
