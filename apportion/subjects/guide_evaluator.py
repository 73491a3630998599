"""Plays the guide's game of a conversation, into a ledger of its own."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from apportion import facts
from apportion.backends.base import Guide, LanguageModel, OffersGuide, Stream
from apportion.backends.declarations import Ability
from apportion.backends.loading import exclusive, keeping
from apportion.backends.marks import mark
from apportion.backends.word_guide import WordGuide
from apportion.errors import BackendError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.values.base import Output
from apportion.values.logprob import mean_logprobs, tokens_in

_MOST_TERMS, _LEAST_TERM_TOKENS = 6, 4


class GuideEvaluator(Evaluator[LanguageModel]):
    """Its outputs have the form of real ones, token for token, so that any claim can be read from both."""

    def __init__(self, real: ConversationEvaluator, may_freeze: bool) -> None:
        source, ledger = real.declaration.guide_model, real.ledger.part(facts.GUIDE_PART)
        super().__init__(source or real.declaration, ledger)
        self._real, self._game = real, real.game
        self._answers = real.scored or [real.explained.text]
        recorded = ledger.get(facts.GUIDE)
        self._may_freeze = recorded["kind"] == "frozen_keys" if recorded else bool(source and may_freeze)

    @property
    def model(self) -> LanguageModel:
        return self._real.model if self.declaration is self._real.declaration else super().model

    def count_usage(self) -> None:
        """It waits for the model's turn, too."""
        if self.declaration is self._real.declaration:
            self._real.count_usage()
        else:
            super().count_usage()

    def turn(self) -> AbstractContextManager[None]:
        """Around its use. A model that guides another is taken in turns like any other."""
        return nullcontext() if self.declaration is self._real.declaration else exclusive(self.declaration)

    @cached_property
    def record(self) -> facts.Guide:
        def describe() -> facts.Guide:
            own = self._real.explained.answer["token_offsets"] or self._guide.token_offsets(self._answers[0])
            return {
                "kind": "words" if isinstance(self._guide, WordGuide) else "frozen_keys",
                "token_offsets": own,
            }

        return self.ledger.once(facts.GUIDE, describe)

    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        for found in self._outputs(coalitions):
            if found:
                rows, outputs = zip(*found, strict=True)
                yield Chunk(rows, self._payoffs(outputs), self._with_subtotals(outputs))
            else:
                self.ledger.checkpoint()

    def prepare(self) -> None:
        """`record` has done it."""

    def close(self) -> None:
        """Frozen keys are large, and must not wait for the garbage collector."""
        vars(self).pop("_guide", None)

    @cached_property
    def _guide(self) -> Guide:
        marked = self._game.renderer.marked(mark)
        model = self.model if self._may_freeze else None
        emptied = self._game.renderer.marked_absent(mark) if self._game.guide_has_fillers else None
        frozen = model.guide(marked, self._answers, emptied) if isinstance(model, OffersGuide) else None
        if not frozen and self._may_freeze and facts.GUIDE in self.ledger:
            raise BackendError("the local model that guided this job is no longer declared as its `guide`")
        if frozen and self.declaration is not self._real.declaration:
            self._real.record_identity(facts.GUIDE_MODEL, self.identity())
        return frozen or WordGuide(marked, self._answers, len(self._game.players), self._game.rules)

    def _outputs(self, coalitions: Coalitions) -> Stream[Output]:
        inherited, keys = self.ledger.get(facts.INHERITED) or {}, [key.hex() for key in pack(coalitions)]
        yield [(row, inherited[key]) for row, key in enumerate(keys) if key in inherited]
        if not (rows := [row for row, key in enumerate(keys) if key not in inherited]):
            return
        offsets = self.record["token_offsets"]
        # Each of the guide's tokens counts for the real token in which it starts.
        own = self._guide.token_offsets(self._answers[0])
        bins = np.arange(len(own)) if own == offsets else np.searchsorted(offsets[1:], own, side="right")
        with keeping():
            if self._may_freeze:
                self.count_usage()
            for chunk in self._guide.score(coalitions[rows]):
                if self._may_freeze:
                    self.count_usage()
                yield [
                    (rows[at], Output(logprobs=[np.bincount(bins, first, len(offsets)).tolist(), *others]))
                    for at, (first, *others) in ((at, scores.logprobs) for at, scores in chunk)
                ]

    def _with_subtotals(self, outputs: Sequence[Output]) -> Sequence[Output]:
        tokens = len(self.record["token_offsets"])
        terms = min(_MOST_TERMS, tokens // _LEAST_TERM_TOKENS)
        if self.record["kind"] != "frozen_keys" or terms < 2:
            return outputs

        def up_to(end: int, output: Output) -> Output:
            answer, *others = output["logprobs"]
            return Output(logprobs=[answer[:end] + [0.0] * (tokens - end), *others])

        ends = [tokens * term // terms for term in range(1, terms)]
        return [
            one | {"subtotals": list(self._payoffs([up_to(end, one) for end in ends]))} for one in outputs
        ]

    def _payoffs(self, outputs: Sequence[Output]) -> Sequence[float]:
        valuation = self._game.valuation
        if valuation.needs == {Ability.SCORE}:
            return self._real.payoffs(outputs)
        # A guide can only score. The likelier the answer, the more alike a generated one tends to be.
        first = valuation.summands[0]
        span = self._real.explained.span(first.options.answer_span, first.field)
        return mean_logprobs(outputs, tokens_in(span, self.record["token_offsets"]))
