"""A generated answer is the reply that follows the model's reasoning."""

from functools import cache

import pytest
import torch
import transformers

from apportion import Catalog, explain
from apportion.backends.loading import load
from apportion.backends.local.runner import Completion
from apportion.backends.local.tree_runner import TreeRunner
from apportion.errors import BackendError
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.prompts.conversation import Conversation, Message, Templating
from apportion.stored import restore_plan
from tests.backends.api_jobs import job
from tests.backends.fake_server import completion, serving
from tests.backends.small_templates import TEMPLATES, small_tokenizer
from tests.backends.tiny_models import CONTEXT, LLAMA
from tests.engine.builders import assistant, chat, plan

MUSING = "Yes or no? " * 10
# What each kind of model writes before and after its reasoning.
AROUND = {
    "empty thinking": ("<think>\n", "\n</think>\n\n"),
    "open thinking": ("", "\n</think>\n\n"),
    "thinking closed at once": ("", "</think>"),
    "channels": ("<|to|>self<|say|>", "<|stop|><|go|>assistant<|to|>user<|say|>"),
    "thinking only before calls": ("<|to|>", "<|say|>"),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        **LLAMA | {"vocab_size": 272, "initializer_range": 0.3}, eos_token_id=None
    )
    model = transformers.LlamaForCausalLM(config)

    @cache
    def save(name):
        folder, reference = tmp_path_factory.mktemp("t"), small_tokenizer(TEMPLATES[name])
        reference.save_pretrained(folder)
        model.save_pretrained(folder)
        return reference, str(folder)

    return save


def declare(folder, **settings):
    return Catalog(models=[{"kind": "transformers", "model_id": folder, **settings}])


@pytest.fixture
def scripted(saved, monkeypatch):
    def script(name, if_cold, otherwise, **settings):
        """A model that writes one of two texts. `{` and `}` stand around its reasoning."""
        reference, folder = saved(name)
        opening, closing = AROUND[name]

        def complete(_, prompts, decoding):
            for number, prompt in enumerate(prompts):
                asked, _, turn = reference.decode(prompt).partition("<|go|>assistant")
                opened = reference.apply_chat_template(
                    [{"role": "user", "content": ""}], add_generation_prompt=True, tokenize=False
                ).partition("<|go|>assistant")[2]
                text = (if_cold if "cold" in asked else otherwise).replace("{", opening).replace("}", closing)
                rest = reference.encode(text + "</s>")[len(reference.encode(turn.removeprefix(opened))) :]
                tokens = rest[: decoding.max_new_tokens]
                yield [(number, Completion(tokens, [-1.0 if one == bang else -3.0 for one in tokens]))]

        (bang,) = reference.encode("!")
        monkeypatch.setattr(TreeRunner, "complete", complete)
        return declare(folder, **settings)

    return script


def matching(generation=None, **settings):
    settings = {"value_fn": "match", "value_options": {"text": "yes"}} | settings
    return chat("so cold", backend={}, generation=generation, players="tokens", **settings)


@pytest.mark.parametrize("name", AROUND)
def test_the_reply_after_long_reasoning_is_explained(scripted, name):
    result = explain(matching(), scripted(name, "{" + MUSING + "}Yes.", "{" + 2 * MUSING + "}No."))
    assert result.values == pytest.approx([0, 1])
    assert result.answer.startswith("<think>")
    assert result.answer.split("</think>")[1].strip() == "Yes."
    assert not any("cut off" in note for note in result.notes)


def test_max_new_tokens_bounds_the_reply_and_only_the_reply_is_rated(scripted):
    catalog = scripted("channels", "{" + MUSING + "}!!!!!Yes", "{Hm}No")
    result = explain(matching({"max_new_tokens": 5}, value_fn="self_logprob", value_options={}), catalog)
    assert result.answer.endswith("</think>\n\n!!!!!")
    assert (result.base_value, result.grand_value) == (-3, -1)
    assert any("cut off" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "endless", "settings"),
    [
        ("empty thinking", "{" + MUSING + "}Yes.", {"reasoning_tokens": 100}),
        ("open thinking", "{" + MUSING * (CONTEXT // 50), {}),
        ("open thinking", "{Yes}", {}),
        ("channels", "{" + MUSING, {"reasoning_tokens": 0}),
    ],
    ids=["past the allowance", "past the context", "no reply", "no allowance"],
)
def test_reasoning_without_a_reply_is_never_valued_as_one(scripted, name, endless, settings):
    catalog = scripted(name, "{Hm}Yes.", endless, **settings)
    with pytest.raises(BackendError, match=r"reasoning led to no reply.*reasoning_tokens"):
        explain(matching(), catalog)
    result = explain(matching({"on_refusal": "compare"}), catalog)
    assert result.values == pytest.approx([0, 1])
    assert any(note.startswith("In 2 coalitions the reasoning led to no reply") for note in result.notes)


def test_verbatim_and_earlier_jobs_read_the_first_tokens(scripted):
    catalog, request = scripted("empty thinking", "{" + MUSING + "}No.", "{Hm}No."), matching()
    summary = plan(request, catalog).summary().model_copy(update={"rules": 2, "fingerprint": None})
    earlier = run(restore_plan(request["snapshot"], summary, catalog), Ledger())
    for result in (earlier, explain(matching(verbatim=True), catalog)):
        assert result.values == pytest.approx([0, 1])
        assert result.answer.startswith("<think>\nYes or no?")
        assert "</think>" not in result.answer


def test_the_plan_counts_the_allowance_of_a_template_that_reasons(saved):
    def generated(name, **settings):
        return plan(matching(), declare(saved(name)[1], **settings)).summary().estimated_tokens.generated

    replies = 4 + 1
    assert generated("a name first") == replies * 64
    assert generated("a name first", reasoning_tokens=10) == replies * (64 + 10)
    assert {generated(name) for name in AROUND} == {replies * (64 + 4096)}


def test_decoding_in_steps_gives_the_tokens_of_one_run(saved):
    model = load(declare(saved("open thinking")[1], reasoning_tokens=40).models[0])

    def texts(limit, verbatim):
        templating = Templating(verbatim=verbatim)
        prompts = [Conversation((Message("user", one),), templating=templating) for one in ("a", "b c")]
        return {number: one.text for chunk in model.generate(prompts, limit) for number, one in chunk}

    whole = texts(44, verbatim=True)
    assert whole != texts(4, verbatim=True)
    assert texts(4, verbatim=False) == whole


def test_a_server_that_leaves_unfinished_reasoning_in_its_text(saved):
    opens = {"scoring": "token_ids", "tokenizer": saved("open thinking")[1]}
    for text, model in (("<think>Yes or", {}), ("Yes or", opens)):
        with serving(lambda _, text=text: completion(text, "length")) as server:  # noqa: SIM117
            with pytest.raises(BackendError, match="reasoning led to no reply"):
                job(server, "cold", assistant("Yes or"), model=model)
    with serving(lambda _: completion("Yes or", "length", reasoning_content="Hm.")) as server:
        assert job(server, "cold", assistant("Yes or"), model=opens).grand_value == pytest.approx(1)
