"""Runs BERT and RoBERTa encoders in NumPy, so that an install without PyTorch can compare meanings."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from scipy.special import ndtr, softmax
from tokenizers import Encoding, Tokenizer

from apportion.backends.model_files import fetch
from apportion.catalog import EncoderSource
from apportion.errors import BackendError

Matrix = NDArray[np.float32]
_FAMILIES = ("bert", "roberta", "xlm-roberta")
_MOST_TOKENS = 256


class Encoder:
    def __init__(self, source: EncoderSource) -> None:
        folder, self.revision = fetch(
            source.model_id, source.revision, ["config.json", "tokenizer.json", "model.safetensors"]
        )
        self.config: dict[str, Any] = json.loads(Path(folder, "config.json").read_bytes())
        family = self.config["model_type"]
        if family not in _FAMILIES or self.config["hidden_act"] != "gelu":
            raise BackendError(
                f"the encoder {source.model_id} is not one of {', '.join(_FAMILIES)} with GELU"
            )
        self._weights: dict[str, Matrix] = {
            name.removeprefix("bert.").removeprefix("roberta."): weight.astype(np.float32, copy=False)
            for name, weight in load_file(Path(folder, "model.safetensors")).items()
        }
        self._first_position = 0 if family == "bert" else self.config["pad_token_id"] + 1
        self._tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True

    def windows(self, text: str, size: int = _MOST_TOKENS - 4) -> list[Encoding]:
        """A text in overlapping parts that each fit the model, so that none of it is cut off."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        encoding.truncate(size, stride=size // 4)
        return [encoding, *encoding.overflowing]

    def states(self, first: Encoding, second: Encoding | None = None) -> Matrix:
        """The last layer's state of each token."""
        encoding = self._tokenizer.post_process(first, second)
        positions = np.arange(len(encoding.ids)) + self._first_position
        types = np.minimum(encoding.type_ids, self.config["type_vocab_size"] - 1)
        states = (
            self._weights["embeddings.word_embeddings.weight"][encoding.ids]
            + self._weights["embeddings.position_embeddings.weight"][positions]
            + self._weights["embeddings.token_type_embeddings.weight"][types]
        )
        states = self._norm("embeddings", states)
        for layer in range(self.config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{layer}", states)
        return states

    def classify(self, first: Encoding, second: Encoding) -> dict[str, float]:
        """The probability of each of the model's labels, in lower case."""
        bert = self.config["model_type"] == "bert"
        pooler, head = ("pooler.dense", "classifier") if bert else ("classifier.dense", "classifier.out_proj")
        logits = self._linear(head, np.tanh(self._linear(pooler, self.states(first, second)[0])))
        return {self.config["id2label"][str(i)].lower(): float(p) for i, p in enumerate(softmax(logits))}

    def _layer(self, name: str, states: Matrix) -> Matrix:
        heads = self.config["num_attention_heads"]
        query, key, value = (
            self._linear(f"{name}.attention.self.{part}", states)
            .reshape(len(states), heads, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attention = softmax(query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5, axis=-1)
        attended = (attention @ value).swapaxes(0, 1).reshape(states.shape)
        states = states + self._linear(f"{name}.attention.output.dense", attended)
        states = self._norm(f"{name}.attention.output", states)
        hidden = self._linear(f"{name}.intermediate.dense", states)
        return self._norm(
            f"{name}.output", states + self._linear(f"{name}.output.dense", hidden * ndtr(hidden))
        )

    def _linear(self, name: str, states: Matrix) -> Matrix:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, states: Matrix) -> Matrix:
        centred = states - states.mean(axis=-1, keepdims=True)
        spread = np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + self.config["layer_norm_eps"])
        scale, shift = self._weights[f"{name}.LayerNorm.weight"], self._weights[f"{name}.LayerNorm.bias"]
        return np.asarray(centred / spread * scale + shift)


@cache
def load_encoder(source: EncoderSource) -> Encoder:
    return Encoder(source)
