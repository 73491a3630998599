"""Plain continuations, and models that cannot continue anything."""

import pytest
import transformers

from apportion import BackendError, Catalog, explain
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


def test_a_masked_model_is_refused_in_one_line(tmp_path):
    transformers.BertForMaskedLM(transformers.BertConfig(**SHAPE)).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(BackendError, match=r"^[^\n]*masked model[^\n]*$"):
        run({"prompt": "Snow is", "completion": " white"}, tmp_path)
