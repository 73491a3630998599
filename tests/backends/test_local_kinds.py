"""Plain continuations, and models that cannot continue anything."""

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

from apportion import BackendError, Catalog, explain
from apportion.backends.base import Continuation
from apportion.backends.chat_tokenizer import ChatTokenizer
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


def test_a_masked_model_is_refused_in_one_line(tmp_path):
    transformers.BertForMaskedLM(transformers.BertConfig(**SHAPE)).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(BackendError, match=r"^[^\n]*masked model[^\n]*$"):
        run({"prompt": "Snow is", "completion": " white"}, tmp_path)
