"""Asks a language model for whatever a value function needs of each prompt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, cast

from apportion import facts
from apportion.answers.visible import ONLY_REASONING, only_reasoning
from apportion.backends.base import Generation, LanguageModel, Scores, Stream
from apportion.backends.declarations import Ability
from apportion.errors import BackendError
from apportion.prompts.bare import as_classified, pair_order
from apportion.prompts.conversation import Conversation
from apportion.schema import config
from apportion.subjects.base import Evaluator
from apportion.subjects.cut_prompts import check_read_whole
from apportion.values.base import Output

# A model serves one call at a time, and answers are not saved until they are scored too.
_BOTH_AT_ONCE = 32


class Classifier(Protocol):
    def classify(self, texts: Sequence[tuple[str, ...]]) -> Stream[list[float]]:
        """The logits of each text or of each pair, in the order of the model's classes."""


class ModelCalls:
    def __init__(
        self, evaluator: Evaluator[LanguageModel], generation: config.Generation, full_prompt: Conversation
    ) -> None:
        self._evaluator, self._generation, self._full_prompt = evaluator, generation, full_prompt
        self._context_checked = False

    def stream(
        self,
        prompts: Sequence[Conversation],
        needs: frozenset[Ability],
        scored: Sequence[str],
        draft: str | None,
    ) -> Stream[Output]:
        if not prompts:
            return
        self.check_context(needs)
        yield from self._evaluator.answered(self._generate_then_score(prompts, needs, scored, draft))

    def check_context(self, needs: frozenset[Ability]) -> None:
        if Ability.GENERATE in needs and not self._context_checked:
            check_read_whole(self._evaluator, self._full_prompt, self._generation.max_new_tokens or 0)
            self._context_checked = True

    def of_full_prompt(self, needs: frozenset[Ability], scored: Sequence[str]) -> Output:
        return self._evaluator.only(self.stream([self._full_prompt], needs, scored, None))

    def repeats(self, needs: frozenset[Ability], scored: Sequence[str], times: int) -> list[Output]:
        """Further outputs for the full prompt."""
        ledger, wanted = self._evaluator.ledger, [facts.repeat(number) for number in range(times)]
        missing = [fact for fact in wanted if fact not in ledger]
        for chunk in self.stream([self._full_prompt] * len(missing), needs, scored, None):
            for index, output in chunk:
                ledger.once(missing[index], output.copy)
        return [ledger[fact] for fact in wanted]

    def _generate_then_score(
        self,
        prompts: Sequence[Conversation],
        needs: frozenset[Ability],
        scored: Sequence[str],
        draft: str | None,
    ) -> Stream[Output]:
        if Ability.CLASSIFY in needs:
            yield from self._classify(prompts)
        elif Ability.SCORE not in needs:
            yield from self._generate(prompts, needs, draft)
        elif Ability.GENERATE not in needs:
            yield from self._score(prompts, needs, scored)
        else:
            for start in range(0, len(prompts), _BOTH_AT_ONCE):
                some = prompts[start : start + _BOTH_AT_ONCE]
                texts: dict[int, Output] = {}
                for chunk in self._generate(some, needs, draft):
                    texts.update(chunk)
                    yield []
                for chunk in self._score(some, needs, scored):
                    yield [(start + index, texts[index] | output) for index, output in chunk]

    def _classify(self, prompts: Sequence[Conversation]) -> Stream[Output]:
        model, head = cast(Classifier, self._evaluator.model), self._evaluator.declaration.head
        order = pair_order(self._full_prompt, head) if head else None
        for chunk in model.classify([as_classified(one, order) for one in prompts]):
            yield [(index, Output(logits=logits)) for index, logits in chunk]

    def _score(
        self, prompts: Sequence[Conversation], needs: frozenset[Ability], scored: Sequence[str]
    ) -> Stream[Output]:
        model = self._evaluator.model
        for chunk in model.score(prompts, scored, self._full_prompt if Ability.DIVERGENCE in needs else None):
            yield [(index, _scored(scores)) for index, scores in chunk]

    def _generate(
        self, prompts: Sequence[Conversation], needs: frozenset[Ability], draft: str | None
    ) -> Stream[Output]:
        model = self._evaluator.model
        logprobs = Ability.GENERATE_LOGPROBS in needs
        limit = self._generation.max_new_tokens or 0
        for generated in model.generate(prompts, limit, logprobs=logprobs, draft=draft):
            chunk = [(index, self._replied(one)) for index, one in generated]
            faults = {index: fault for index, one in chunk if (fault := self._fault(one, logprobs))}
            yield [(index, _generated(one, logprobs)) for index, one in chunk if index not in faults]
            if faults:
                raise BackendError(faults[min(faults)])

    def _replied(self, generation: Generation) -> Generation:
        if self._full_prompt.wants_reply and only_reasoning(generation.text):
            return replace(generation, text="", logprobs=None, refusal=ONLY_REASONING)
        return generation

    def _fault(self, generation: Generation, logprobs: bool) -> str | None:
        if generation.refusal is not None and self._generation.on_refusal == "fail":
            remedy = 'to value such replies by their text, set config.generation.on_refusal to "compare"'
            return f"the model gave a coalition no answer ({generation.refusal}); {remedy}"
        if logprobs and not generation.logprobs:
            if generation.refusal == ONLY_REASONING:
                return f"a coalition has no answer to rate ({ONLY_REASONING})"
            return "the server sent no log-probabilities with an answer; choose another value_fn"
        return None


def _generated(generation: Generation, logprobs: bool) -> Output:
    output = Output(text=generation.text)
    if generation.refusal is not None:
        output["refusal"] = generation.refusal
    if generation.cut_off:
        output["cut_off"] = True
    if logprobs and generation.logprobs:
        output["own_logprobs"] = generation.logprobs
    return output


def _scored(scores: Scores) -> Output:
    output = Output(logprobs=scores.logprobs)
    if scores.divergences is not None:
        output["divergences"] = scores.divergences
    return output
