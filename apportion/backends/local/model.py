"""The `transformers` backend's `LanguageModel`: conversations in, scores and answers out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import numpy as np
import torch

from apportion.backends.base import Generation, Guide, Scores, Stream
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import TransformersModel
from apportion.backends.local import scoring
from apportion.backends.local.guide import FrozenKeys
from apportion.backends.local.linear import Linear, OneDnnLinear
from apportion.backends.local.loading import context_length, load_model
from apportion.backends.local.network import lean_network
from apportion.backends.local.plain_runner import PlainRunner
from apportion.backends.local.runner import Decoding, Runner, Working
from apportion.backends.local.tree_runner import TreeRunner
from apportion.backends.local.tuning import Tuning, tuning_for
from apportion.backends.model_files import folder_digest
from apportion.errors import BackendError, RequestError
from apportion.games.estimator import Coalitions
from apportion.prompts.conversation import Conversation, Message

T = TypeVar("T")

HEARTBEAT_SECONDS = 0.5
TOKENIZER_BATCH = 512


class LocalModel:
    def __init__(self, declaration: TransformersModel, tuning: Tuning | None = None) -> None:
        """`tuning` replaces what suits the device."""
        try:
            self._tokenizer = ChatTokenizer(declaration.model_id, declaration.revision)
            model = load_model(declaration, self._tokenizer.commit)
        except (OSError, RuntimeError, ValueError) as error:
            raise BackendError(f"Cannot load {declaration.model_id}: {error}") from error
        tuning = tuning or tuning_for(model.device, model.dtype, model.get_input_embeddings().weight.shape[1])
        network = lean_network(model, OneDnnLinear if tuning.onednn else Linear)
        self._runner: Runner = TreeRunner(network, tuning) if network else PlainRunner(model)
        self._context = context_length(model)
        ends = np.ravel([model.generation_config.eos_token_id]).tolist()
        self._stops = frozenset(token for token in (*ends, self._tokenizer.end_id) if token is not None)
        self._usage = Counter(prompt_tokens=0, completion_tokens=0)
        self._description = {
            "revision": self._tokenizer.commit or folder_digest(Path(declaration.model_id)),
            "dtype": declaration.dtype,
            "device": str(model.device),
            "path": "prefix_tree" if network else "plain",
            "onednn": bool(network and tuning.onednn),
            "libraries": {name: version(name) for name in ("torch", "transformers", "tokenizers", "jinja2")},
        }

    def describe(self) -> dict[str, Any]:
        return self._description | {"threads": torch.get_num_threads()}

    def usage(self) -> dict[str, int]:
        """As a server counts: shared tokens for each prompt, and forced answers as prompt tokens."""
        return dict(self._usage)

    def answer_text(self, answer: Message) -> str:
        return self._tokenizer.answer_text(answer)

    def token_offsets(self, answer: str) -> list[int]:
        return self._tokenizer.answer_offsets(answer)

    def score(
        self, prompts: Sequence[Conversation], answers: Sequence[str], reference: Conversation | None = None
    ) -> Stream[Scores]:
        if not prompts:
            return
        answer_ids = [self._tokenizer.answer_ids(answer) for answer in answers]
        conversations = [*prompts, reference] if reference else prompts
        ids = yield from self._tokenize(conversations, max(map(len, answer_ids), default=0))
        reference_ids = ids.pop() if reference else None
        for chunk in _paced(scoring.score(self._runner, ids, answer_ids, reference_ids)):
            self._usage["prompt_tokens"] += sum(
                len(ids[n]) + len(answer) for n, _ in chunk for answer in answer_ids
            )
            yield chunk

    def generate(
        self,
        prompts: Sequence[Conversation],
        max_new_tokens: int,
        *,
        logprobs: bool = False,
        draft: str | None = None,
    ) -> Stream[Generation]:
        if not prompts:
            return
        ids = yield from self._tokenize(prompts, max_new_tokens)
        decoding = Decoding(max_new_tokens, self._stops, logprobs, self._tokenizer.answer_ids(draft or ""))
        for chunk in _paced(self._runner.complete(ids, decoding)):
            generations = []
            for number, completion in chunk:
                self._usage.update(prompt_tokens=len(ids[number]), completion_tokens=len(completion.tokens))
                tokens = [token for token in completion.tokens if token not in self._stops]
                kept = completion.logprobs[: max(1, len(tokens))] if logprobs else None
                cut_off = len(tokens) == len(completion.tokens)
                text = self._tokenizer.decode(tokens, prompts[number].continuation)
                generations.append((number, Generation(text, kept, cut_off=cut_off)))
            yield generations

    def guide(self, marked: Conversation, answers: Sequence[str]) -> Guide | None:
        if not isinstance(self._runner, TreeRunner):
            return None
        ids, owners = self._tokenizer.owned_ids(marked)
        answer_ids = [self._tokenizer.answer_ids(answer) for answer in answers]
        too_long = self._context and len(ids) + max(map(len, answer_ids)) > self._context
        if too_long or len(ids) < 2 or not all(answer_ids):
            return None
        keys = FrozenKeys(self._runner, ids, np.array(owners), answer_ids, self._tokenizer.reopen)
        return _LocalGuide(self._tokenizer, keys)

    def _tokenize(self, prompts: Sequence[Conversation], answer_length: int) -> Working[list[list[int]]]:
        ids: list[list[int]] = []
        for start in range(0, len(prompts), TOKENIZER_BATCH):
            if start:
                yield []
            ids += self._tokenizer.prompt_ids(prompts[start : start + TOKENIZER_BATCH])
        # A template may leave an emptied conversation no token at all, and nothing predicts from nothing.
        ids = [prompt or [min(self._stops, default=0)] for prompt in ids]
        longest = max(map(len, ids))
        if self._context and longest + answer_length > self._context:
            raise RequestError(
                "snapshot",
                f"The prompt's {longest} tokens and the answer's {answer_length} exceed the model's context "
                f"of {self._context}. Shorten them, or pick a model with a longer context.",
            )
        return ids


@dataclass(frozen=True)
class _LocalGuide:
    tokenizer: ChatTokenizer
    keys: FrozenKeys

    def token_offsets(self, answer: str) -> list[int]:
        return self.tokenizer.answer_offsets(answer)

    def score(self, coalitions: Coalitions) -> Stream[Scores]:
        return _paced(self.keys.score(coalitions))


def _paced(stream: Stream[T]) -> Stream[T]:
    """Drive the stream without autograd, and pass on empty chunks only as a heartbeat."""
    last = monotonic()
    while True:
        with torch.inference_mode():
            chunk = next(stream, None)
        if chunk is None:
            return
        if chunk or monotonic() - last > HEARTBEAT_SECONDS:
            yield chunk
            last = monotonic()
