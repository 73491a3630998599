"""A sequence classifier, a reranker or a reward model: texts in, one logit a class out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from apportion.answers.classes import head_of
from apportion.backends.base import Stream
from apportion.backends.declarations import TransformersModel
from apportion.backends.local.bare_tokenizer import BareTokenizer
from apportion.backends.local.batches import LITTLE_PADDING, by_length, padded, token_inputs
from apportion.backends.local.linear import OneDnnLinear, multiply_with
from apportion.backends.local.loading import context_length, description, load_pretrained, loading
from apportion.backends.local.pacing import Background, paced
from apportion.backends.local.tuning import tuning_for
from apportion.errors import RequestError

Encoded = Mapping[str, Sequence[Sequence[int]]]

_TOKENIZER_BATCH = 2048
_PROBES = ["Good.", "One more text, which is so much longer that the first is padded."]


class LocalClassifier:
    def __init__(self, declaration: TransformersModel) -> None:
        with loading(declaration):
            self._tokenizer = BareTokenizer(declaration)
            commit = self._tokenizer.commit
            model = load_pretrained(declaration, commit, "AutoModelForSequenceClassification")
        self._model, self._await = model, Background()
        self._longest = self._tokenizer.longest(_positions(model))
        self._pad_id = getattr(model.config.get_text_config(), "pad_token_id", None)
        tuning = tuning_for(model.device, model.dtype, model.get_input_embeddings().weight.shape[1])
        if tuning.onednn:
            multiply_with(model, OneDnnLinear)
        # Without a padding token, a decoder cannot find the end of a text, and takes one at a time.
        self._batch_tokens = 0 if self._pad_id is None else tuning.pass_tokens
        self._padding = LITTLE_PADDING if self._pad_id is not None and self._ignores_padding() else 0
        self._usage = Counter(prompt_tokens=0)
        how = {"path": "classifier", "onednn": tuning.onednn, "settings": head_of(model.config.to_dict())}
        self._description = description(declaration, commit, model) | how

    def describe(self) -> dict[str, Any]:
        return self._description | {"threads": torch.get_num_threads()}

    def usage(self) -> dict[str, int]:
        return dict(self._usage)

    def classify(self, texts: Sequence[tuple[str, ...]]) -> Stream[list[float]]:
        return paced(self._classify(texts))

    def _classify(self, texts: Sequence[tuple[str, ...]]) -> Stream[list[float]]:
        for start in range(0, len(texts), _TOKENIZER_BATCH):
            encoded = yield from self._await(partial(self._encode, texts[start : start + _TOKENIZER_BATCH]))
            lengths = list(map(len, encoded["input_ids"]))
            if max(lengths) > self._longest:
                cause = f"The text's {max(lengths)} tokens exceed the {self._longest} that the model reads"
                remedy = "Send only the part that the model saw, or pick a model with a longer context"
                raise RequestError("snapshot", f"{cause}. {remedy}.")
            for batch in by_length(lengths, self._padding, self._batch_tokens):
                logits = yield from self._await(partial(self._logits, encoded, batch))
                self._usage["prompt_tokens"] += sum(lengths[number] for number in batch)
                yield [(start + number, row) for number, row in zip(batch, logits.tolist(), strict=True)]

    def _encode(self, texts: Sequence[tuple[str, ...]]) -> Encoded:
        encoded = self._tokenizer.encode(*map(list, zip(*texts, strict=True)))
        # A decoder's tokenizer may add nothing to an emptied text, and nothing follows from no token.
        empty = {"input_ids": [self._tokenizer.end_id or 0], "token_type_ids": [0]}
        return {name: [row or empty[name] for row in rows] for name, rows in encoded.items()}

    def _logits(self, encoded: Encoded, batch: Sequence[int]) -> Tensor:
        rows, device = {name: [all_[n] for n in batch] for name, all_ in encoded.items()}, self._model.device
        inputs = token_inputs(rows.pop("input_ids"), self._pad_id or 0, device)
        logits: Tensor = self._model(
            **inputs, **{name: padded(rows[name], 0, device) for name in rows}
        ).logits
        return logits.float()

    @torch.inference_mode()
    def _ignores_padding(self) -> bool:
        """A model with convolutions or Fourier transforms does not."""
        encoded = self._tokenizer.encode(_PROBES)
        if max(map(len, encoded["input_ids"])) > self._longest:
            return False
        rounding = max(1e-5, 4 * torch.finfo(self._model.dtype).eps)
        return torch.allclose(
            self._logits(encoded, [0, 1])[:1], self._logits(encoded, [0]), rounding, rounding
        )


def _positions(model: Any) -> int | None:
    """RoBERTa and its kin count positions on from the id of their padding token."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return context_length(model) if table is None or padding is None else len(table.weight) - padding - 1
