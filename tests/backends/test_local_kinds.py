"""Plain continuations, and models that cannot continue anything."""

import threading
from queue import SimpleQueue

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

from apportion import Catalog, RequestError, explain
from apportion.backends import architectures
from apportion.backends.base import Continuation
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import TransformersModel
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from tests.backends.tiny_models import SHAPE, byte_tokenizer, predictions, save_model


def run(log, folder):
    return explain(log, Catalog(models=[{"kind": "transformers", "model_id": str(folder)}]))


def test_a_completion_follows_its_prompt_with_no_template(tmp_path):
    model, encode = save_model("llama", tmp_path), byte_tokenizer().encode
    result = run({"prompt": "Snow is very", "completion": " white"}, tmp_path)
    answer = encode(" white")
    expected = predictions(model, encode("Snow is very"), answer)[range(len(answer)), answer].mean()
    assert [label.text for label in result.labels] == ["Snow", "is", "very"]
    assert result.grand_value == pytest.approx(expected.item(), abs=1e-4)


def test_sentencepiece_adds_no_space_to_a_continuation_and_takes_none_away(tmp_path):
    vocabulary = {token: number for number, token in enumerate(["<unk>", "▁", "a", "b", "▁a"])}
    core = Tokenizer(models.BPE(vocabulary, [("▁", "a")], unk_token="<unk>"))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(tmp_path)
    tokenizer = ChatTokenizer(str(tmp_path))
    assert [tokenizer.answer_ids(text) for text in ("ab", " ab")] == [[4, 3], [1, 4, 3]]
    assert [tokenizer.answer_ids(Continuation(text)) for text in ("ab", " ab")] == [[2, 3], [4, 3]]
    assert tokenizer.answer_offsets(Continuation(" ab")) == [0, 2]
    assert [tokenizer.decode([4, 3], continuation) for continuation in (False, True)] == ["ab", " ab"]


@pytest.mark.parametrize(
    ("saved_as", "says"),
    [
        ("BertForMaskedLM", "masked model"),
        ("BertModel", "bare encoder"),
        ("BertForTokenClassification", "tokens"),
    ],
)
def test_a_model_that_gives_no_answer_is_refused_in_one_line(tmp_path, saved_as, says):
    transformers.BertConfig(**SHAPE, architectures=[saved_as]).save_pretrained(tmp_path)
    with pytest.raises(RequestError, match=rf"^config.backend.model_id: [^\n]*{says}[^\n]*$"):
        run({"prompt": "Snow is", "completion": " white"}, tmp_path)


@pytest.mark.parametrize(
    ("kind", "saved_as", "architecture", "writes"),
    [
        ("llama", "LlamaForCausalLM", "causal", True),
        ("gpt2", "GPT2LMHeadModel", "causal", True),
        ("t5", "T5ForConditionalGeneration", "encoder_decoder", True),
        ("bart", "BartModel", "encoder_decoder", True),
        ("bart", "BartForSequenceClassification", "classifier", False),
        ("llama", "LlamaForSequenceClassification", "classifier", False),
        ("t5", "T5EncoderModel", "unsupported", False),
        ("t5", "T5ForTokenClassification", "unsupported", False),
        ("whisper", "WhisperForAudioClassification", "unsupported", False),
        ("speech_to_text", "Speech2TextForConditionalGeneration", "unsupported", False),
    ],
)
def test_the_offer_follows_from_the_models_own_config(tmp_path, kind, saved_as, architecture, writes):
    transformers.AutoConfig.for_model(kind, architectures=[saved_as], num_labels=2).save_pretrained(tmp_path)
    offer = TransformersModel(model_id=str(tmp_path)).offer()
    assert (offer.architecture, offer.scores_answers, offer.generates_answers) == (
        architecture,
        writes,
        writes,
    )
    assert (offer.problem is not None) == (architecture == "unsupported")
    assert offer.labels == (["LABEL_0", "LABEL_1"] if architecture == "classifier" else None)


def test_a_model_that_only_workers_can_read_is_planned_as_causal(tmp_path):
    catalog = Catalog(models=[TransformersModel(model_id=str(tmp_path / "elsewhere"))])
    plan = make_plan(parse(Request, {"prompt": "Snow is", "completion": " white"}), catalog)
    assert (plan.declaration.offer().architecture, plan.config.explanation.value_fn) == (
        "unknown",
        "tf_logprob",
    )


def test_only_the_first_plan_waits_for_a_hub_that_does_not_answer(monkeypatch):
    askers, model = SimpleQueue(), TransformersModel(model_id="nobody/unreachable")

    def unreachable(*_, **__):
        askers.put(threading.current_thread())
        raise OSError

    monkeypatch.setattr(architectures, "hf_hub_download", unreachable)
    for now in (0, 1, 1000):
        monkeypatch.setattr(architectures, "monotonic", lambda now=now: now)
        assert model.architecture.name == "unknown"
    assert [askers.get(timeout=30) is threading.current_thread() for _ in range(3)] == [True, False, False]
