"""The `transformers` backend's `LanguageModel`: conversations in, scores and answers out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch

from apportion.backends.base import Generation, Guide, Scores, Stream
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import TransformersModel
from apportion.backends.local import scoring
from apportion.backends.local.fast import fast_runner
from apportion.backends.local.guide import FrozenKeys
from apportion.backends.local.loading import context_length, description, load_model, loading
from apportion.backends.local.openings import opening_lengths
from apportion.backends.local.pacing import paced
from apportion.backends.local.plain_runner import PlainRunner
from apportion.backends.local.runner import Decoding, Runner, Working
from apportion.backends.local.thinking import Thinking
from apportion.backends.local.tuning import Tuning, tuning_for
from apportion.backends.marks import FIXED
from apportion.backends.placement import Placement
from apportion.errors import RequestError
from apportion.games.estimator import Coalitions
from apportion.prompts.conversation import Conversation, Message

TOKENIZER_BATCH = 512


class PromptTokenizer(Protocol):
    commit: str | None
    end_id: int | None

    def prompt_ids(self, conversations: Sequence[Conversation]) -> list[list[int]]: ...

    def answer_ids(self, answer: str) -> list[int]: ...

    def answer_offsets(self, answer: str) -> list[int]: ...

    def answer_text(self, answer: Message) -> str: ...

    def place(self, answers: Sequence[str]) -> Placement: ...

    def generated(self, ids: Sequence[int], prompt: Conversation) -> str: ...


Tokenizer = TypeVar("Tokenizer", bound=PromptTokenizer)


class RunnerModel(Generic[Tokenizer]):
    """Any model that writes text: a tokenizer turns conversations into ids, and a runner computes on them."""

    def __init__(
        self,
        declaration: TransformersModel,
        tokenizer: Tokenizer,
        model: Any,
        runner: Runner,
        how: dict[str, Any],
    ) -> None:
        """`how` says for the manifest how the runner computes."""
        self._tokenizer, self._runner, self._context = tokenizer, runner, context_length(model)
        ends = np.ravel([model.generation_config.eos_token_id]).tolist()
        self._stops = frozenset(token for token in (*ends, tokenizer.end_id) if token is not None)
        self._thinking_tokens = 0
        self._usage = Counter(prompt_tokens=0, completion_tokens=0)
        self._description = description(declaration, tokenizer.commit, model) | how

    def describe(self) -> dict[str, Any]:
        return self._description | {"threads": torch.get_num_threads()}

    def usage(self) -> dict[str, int]:
        """Prompt tokens as a server counts them: shared ones for each prompt, and forced answers too."""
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
        placed = self._tokenizer.place(answers)
        answer_ids = placed.answers
        conversations = [*prompts, reference] if reference else prompts
        ids = yield from self._tokenize(conversations, max(map(len, answer_ids), default=0), placed)
        reference_ids = ids.pop() if reference else None
        openings = opening_lengths(prompts, ids, self._tokenizer.prompt_ids)
        for chunk in paced(
            scoring.score(self._runner_for(conversations), ids, answer_ids, reference_ids, openings)
        ):
            self._usage["prompt_tokens"] += sum(
                len(ids[n]) + len(answer) for n, _ in chunk for answer in answer_ids
            )
            yield [(number, placed.scored(scores)) for number, scores in chunk]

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
        runner, thinking = self._runner_for(prompts), self._thinking(prompts[0])
        completions = thinking.complete(runner, ids, decoding) if thinking else runner.complete(ids, decoding)
        for chunk in paced(completions):
            generations = []
            for number, completion in chunk:
                self._usage.update(prompt_tokens=len(ids[number]), completion_tokens=len(completion.tokens))
                tokens = [token for token in completion.tokens if token not in self._stops]
                start = thinking.reply_start(tokens) if thinking and logprobs else 0
                kept = completion.logprobs[start : max(1, len(tokens))] if logprobs else None
                cut_off = len(tokens) == len(completion.tokens)
                text = self._tokenizer.generated(tokens, prompts[number])
                generations.append((number, Generation(text, kept, cut_off=cut_off)))
            yield generations

    def _thinking(self, prompt: Conversation) -> Thinking | None:
        if not (self._thinking_tokens and prompt.wants_reply):
            return None
        return Thinking(
            partial(self._tokenizer.generated, prompt=prompt), self._thinking_tokens, self._context
        )

    def _runner_for(self, prompts: Sequence[Conversation]) -> Runner:
        return self._runner

    def _tokenize(
        self, prompts: Sequence[Conversation], answer_length: int, placed: Placement | None = None
    ) -> Working[list[list[int]]]:
        ids: list[list[int]] = []
        for start in range(0, len(prompts), TOKENIZER_BATCH):
            if start:
                yield []
            ids += self._tokenizer.prompt_ids(prompts[start : start + TOKENIZER_BATCH])
        ids = list(map(placed.after, ids)) if placed else ids
        # A template may leave an emptied conversation no token at all, and nothing predicts from nothing.
        ids = [prompt or [min(self._stops, default=0)] for prompt in ids]
        self._check_lengths(max(map(len, ids)), answer_length)
        return ids

    def _check_lengths(self, prompt: int, answer: int) -> None:
        if self._context and prompt + answer > self._context:
            raise RequestError(
                "snapshot",
                f"The prompt's {prompt} tokens and the answer's {answer} exceed the model's context "
                f"of {self._context}. Shorten them, or pick a model with a longer context.",
            )


class LocalModel(RunnerModel[ChatTokenizer]):
    """A causal language model."""

    def __init__(self, declaration: TransformersModel, tuning: Tuning | None = None) -> None:
        """`tuning` replaces what suits the device."""
        with loading(declaration):
            tokenizer, model = self._load(declaration)
        tuning = tuning or tuning_for(model.device, model.dtype, model.get_input_embeddings().weight.shape[1])
        self._fast = fast = fast_runner(model, tuning)
        how = {"path": "prefix_tree" if fast else "plain", "onednn": bool(fast and tuning.onednn)}
        super().__init__(
            declaration, tokenizer, model, fast or PlainRunner(model), how | declaration.template_record
        )
        self._thinking_tokens = declaration.thinking_tokens
        if self._thinking_tokens:
            self._description["reasoning_tokens"] = self._thinking_tokens
        # On either path and in the guide, a token is embedded once for each time that it is computed.
        self._usage["computed_tokens"] = 0
        model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: self._usage.update(computed_tokens=inputs[0].numel())
        )

    def _load(self, declaration: TransformersModel) -> tuple[ChatTokenizer, Any]:
        tokenizer = ChatTokenizer(declaration.model_id, declaration.revision)
        return tokenizer, load_model(declaration, tokenizer.commit)

    def write(self, prompt: Conversation, answer: Message | str) -> str:
        return self._tokenizer.write(prompt, answer)

    def guide(
        self, marked: Conversation, answers: Sequence[str], emptied: Conversation | None = None
    ) -> Guide | None:
        if not self._fast:
            return None
        ids, owners = self._tokenizer.owned_ids(marked)
        placed = self._tokenizer.place(answers)
        ids, answer_ids = placed.after(ids), placed.answers
        owners = (owners + [FIXED] * len(ids))[: len(ids)]
        filled = self._tokenizer.owned_ids(emptied) if emptied else ([], [])
        # The longest coalition has each player or its filler, whichever is longer.
        longest = (Counter(owners) | Counter(filled[1])).total() + max(map(len, answer_ids))
        if (self._context and longest > self._context) or len(ids) < 2 or not all(answer_ids):
            return None
        runner = self._fast.for_length(longest - 1)
        (opening,) = opening_lengths(
            [marked], [ids], lambda stand_ins: [self._tokenizer.owned_ids(one)[0] for one in stand_ins]
        )
        keys = FrozenKeys(runner, ids, np.array(owners), answer_ids, self._tokenizer.reopen, opening, filled)
        return _LocalGuide(self._tokenizer, keys, placed)


@dataclass(frozen=True)
class _LocalGuide:
    tokenizer: ChatTokenizer
    keys: FrozenKeys
    placed: Placement

    def token_offsets(self, answer: str) -> list[int]:
        return self.tokenizer.answer_offsets(answer)

    def score(self, coalitions: Coalitions) -> Stream[Scores]:
        for chunk in paced(self.keys.score(coalitions)):
            yield [(number, self.placed.scored(scores)) for number, scores in chunk]
