"""Runs BERT and RoBERTa encoders in NumPy, so that an install without PyTorch can compare meanings."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate, chain, groupby, islice, starmap, tee
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from scipy.special import softmax
from tokenizers import Encoding, Tokenizer

from apportion.backends.model_files import fetch, folder_digest
from apportion.bill.metering import untimed
from apportion.catalog import EncoderSource
from apportion.errors import BackendError
from apportion.games.checkpoints import checkpoint
from apportion.games.threads import blas_threads, single_threaded

Matrix = NDArray[np.float32]
_FILES = ["config.json", "tokenizer.json", "model.safetensors"]
_FAMILIES = ("bert", "roberta", "xlm-roberta")
_BATCH_TOKENS = 512
# A least-squares fit of tanh(x * p(x^2)) to erf(x / sqrt 2). It gives GELU within 4e-6, far quicker than erf.
_GELU_POLYNOMIAL = (1.139679e-06, -3.0926354e-05, -1.2315384e-04, 3.6466127e-02, 7.9782894e-01)


class Encoder:
    def __init__(self, source: EncoderSource) -> None:
        folder, commit = fetch(source.model_id, source.revision, _FILES)
        self.revision = commit or folder_digest(folder)
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        family = self.config["model_type"]
        if family not in _FAMILIES or self.config["hidden_act"] != "gelu":
            raise ValueError(f"it is not one of {', '.join(_FAMILIES)} with GELU")
        self._weights: dict[str, Matrix] = {
            name.removeprefix("bert.").removeprefix("roberta."): weight.astype(np.float32, copy=False)
            for name, weight in load_file(folder / "model.safetensors").items()
        }
        self._first_position = 0 if family == "bert" else self.config["pad_token_id"] + 1
        self._tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True

    def windows(self, text: str, size: int) -> list[Encoding]:
        """A text in overlapping parts of at most `size` tokens, so that none of it is cut off."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        encoding.truncate(size, stride=size // 4)
        return [encoding, *encoding.overflowing]

    def states(self, windows: Sequence[Encoding]) -> list[Matrix]:
        """For each window, the last layer's state of each token."""
        return self._run([self._tokenizer.post_process(one) for one in windows], first_only=False)

    def classify(self, pairs: Sequence[tuple[Encoding, Encoding]]) -> dict[str, Matrix]:
        """For each of the model's labels, in lower case, its probability in each pair."""
        bert = self.config["model_type"] == "bert"
        pooler, head = ("pooler.dense", "classifier") if bert else ("classifier.dense", "classifier.out_proj")
        firsts = np.concatenate(self._run(starmap(self._tokenizer.post_process, pairs), first_only=True))
        with single_threaded():
            chances = softmax(self._linear(head, np.tanh(self._linear(pooler, firsts))), axis=1)
        return {self.config["id2label"][str(i)].lower(): column for i, column in enumerate(chances.T)}

    def _run(self, encodings: Iterable[Encoding], first_only: bool) -> list[Matrix]:
        """A batch for each thread. BLAS's own threads spin, which starves a server on the same machine."""
        batches, threads, forward = _batches(encodings), blas_threads(), partial(self._forward, first_only)
        found: list[Matrix] = []
        with single_threaded(), ThreadPoolExecutor(threads) as pool:
            while some := list(islice(batches, threads)):
                checkpoint()
                found += chain.from_iterable(pool.map(forward, some))
        return found

    def _forward(self, first_only: bool, batch: list[Encoding]) -> list[Matrix]:
        """Texts lie end to end without padding: only attention needs to tell them apart."""
        starts = np.cumsum([0, *map(len, batch)])[:-1]
        states = self._norm("embeddings", np.concatenate([self._embed(one) for one in batch]))
        for layer in range(layers := self.config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{layer}", states, starts, first_only and layer == layers - 1)
        return np.split(states, len(batch) if first_only else starts[1:])

    def _embed(self, encoding: Encoding) -> Matrix:
        rows = {
            "word": np.array(encoding.ids),
            "position": np.arange(len(encoding)) + self._first_position,
            "token_type": np.minimum(encoding.type_ids, self.config["type_vocab_size"] - 1),
        }
        return np.asarray(
            sum(self._weights[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in rows.items())
        )

    def _layer(self, name: str, states: Matrix, starts: NDArray[np.int_], first_only: bool) -> Matrix:
        def by_text(part: str, rows: Matrix, cuts: Any) -> list[Matrix]:
            projected = self._linear(f"{name}.attention.self.{part}", rows)
            by_head = projected.reshape(len(rows), self.config["num_attention_heads"], -1).swapaxes(0, 1)
            return np.split(by_head, cuts, axis=1)

        keys, values = by_text("key", states, starts[1:]), by_text("value", states, starts[1:])
        states = states[starts] if first_only else states
        queries = by_text("query", states, len(starts) if first_only else starts[1:])
        mixed = [
            softmax(query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5, axis=-1) @ value
            for query, key, value in zip(queries, keys, values, strict=True)
        ]
        attended = np.concatenate(mixed, axis=1).swapaxes(0, 1).reshape(states.shape)
        states = states + self._linear(f"{name}.attention.output.dense", attended)
        states = self._norm(f"{name}.attention.output", states)
        hidden = _gelu(self._linear(f"{name}.intermediate.dense", states))
        return self._norm(f"{name}.output", states + self._linear(f"{name}.output.dense", hidden))

    def _linear(self, name: str, states: Matrix) -> Matrix:
        product = states @ self._weights[f"{name}.weight"].T
        product += self._weights[f"{name}.bias"]
        return product

    def _norm(self, name: str, states: Matrix) -> Matrix:
        centred = states - states.mean(axis=-1, keepdims=True)
        spread = np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + self.config["layer_norm_eps"])
        scale, shift = self._weights[f"{name}.LayerNorm.weight"], self._weights[f"{name}.LayerNorm.bias"]
        return np.asarray(centred / spread * scale + shift)


def _batches(encodings: Iterable[Encoding]) -> Iterator[list[Encoding]]:
    measured, encodings = tee(encodings)
    ends = zip(accumulate(map(len, measured)), encodings, strict=True)
    for _, entries in groupby(ends, lambda entry: entry[0] // _BATCH_TOKENS):
        yield [encoding for _, encoding in entries]


def _gelu(hidden: Matrix) -> Matrix:
    """In place, a few rows at a time to stay in the processor's cache."""
    for rows in np.array_split(hidden, hidden.size // 32_768 + 1):
        squares = np.minimum(rows * rows, 25)
        inner = np.full_like(rows, _GELU_POLYNOMIAL[0])
        for coefficient in _GELU_POLYNOMIAL[1:]:
            inner *= squares
            inner += coefficient
        rows *= 0.5 + 0.5 * np.tanh(inner * rows)
    return hidden


@cache
def load_encoder(source: EncoderSource) -> Encoder:
    try:
        with untimed():
            return Encoder(source)
    except (OSError, ValueError, SafetensorError) as error:
        raise BackendError(f"cannot load the encoder {source.model_id}: {error}") from error
