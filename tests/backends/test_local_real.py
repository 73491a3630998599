import os
import re
import subprocess
import sys

import pytest
import torch
import transformers

from apportion.backends.declarations import TransformersModel
from apportion.backends.local import model as local
from apportion.prompts.conversation import Conversation, Message
from tests.backends.test_local_model import collect
from tests.backends.tiny_models import greedy, predictions

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "What is the capital of", "capital of France?"]
PROMPTS = [Conversation((Message("system", "Be brief."), Message("user", text))) for text in QUESTIONS]


@pytest.fixture(scope="module")
def model():
    return local.LocalModel(TransformersModel(model_id=MODEL))


def test_scores_and_answers_are_those_of_transformers(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    reference = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(
        False
    )
    answer = tokenizer.encode("It is Paris.")
    scores, generations = collect(model.score(PROMPTS, ["It is Paris."])), collect(model.generate(PROMPTS, 9))
    for prompt, score, generation in zip(PROMPTS, scores, generations, strict=True):
        messages = [{"role": message.role, "content": message.content} for message in prompt.messages]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        expected = predictions(reference, ids, answer)[range(len(answer)), answer]
        assert score.logprobs[0] == pytest.approx(expected.tolist(), abs=1e-4)
        assert generation.text == tokenizer.decode(greedy(reference, ids, 9)[0], skip_special_tokens=True)
    assert "Paris" in generations[0].text


def test_a_draft_saves_passes_and_never_changes_an_answer(model, monkeypatch):
    # With no pause between heartbeats, chunks count the work done.
    monkeypatch.setattr("apportion.backends.local.pacing.HEARTBEAT_SECONDS", -1)
    unaided = list(model.generate(PROMPTS[:2], 10, logprobs=True))
    expected = collect(unaided)
    right = expected[0].text
    for draft in (right + " And so on, and on.", right.replace("France", "Spain"), right[:7]):
        for generation, usual in zip(
            collect(model.generate(PROMPTS[:2], 10, logprobs=True, draft=draft)), expected, strict=True
        ):
            assert (generation.text, generation.logprobs) == (
                usual.text,
                pytest.approx(usual.logprobs, abs=1e-4),
            )
    assert len(list(model.generate(PROMPTS[:1], 10, draft=right))) < len(unaided) / 2


def test_it_loads_offline_and_quietly_with_the_threads_it_is_given(model):
    script = (
        "from apportion.backends.declarations import TransformersModel\n"
        "from apportion.backends.local.model import LocalModel\n"
        f"facts = LocalModel(TransformersModel(model_id={MODEL!r})).describe()\n"
        "print(facts['revision'], facts['threads'])"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (f"{model.describe()['revision']} 1\n", "")
    assert re.fullmatch("[0-9a-f]{40}", model.describe()["revision"])
