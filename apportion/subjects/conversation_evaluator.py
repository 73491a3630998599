"""Plays a conversation's game: coalitions to prompts, prompts to outputs, outputs to payoffs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from apportion import facts
from apportion.backends.base import LanguageModel, Stream
from apportion.backends.declarations import Ability, Declaration
from apportion.backends.loading import keeping
from apportion.catalog import Encoders
from apportion.errors import BackendError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger, pack
from apportion.prompts.absence import Renderer
from apportion.prompts.conversation import Conversation, Message, characters
from apportion.prompts.players import Player
from apportion.prompts.sentences import sentences
from apportion.schema.config import Config, ValueOptions
from apportion.subjects.base import Evaluator
from apportion.subjects.model_calls import ModelCalls
from apportion.values.base import Context, Output, Payoffs
from apportion.values.encoder import load_encoder
from apportion.values.registry import Valuation

_CHARACTERS_IN_MEMORY = 2_000_000
_CHARACTERS_PER_MESSAGE = 30
_ENCODED_AT_ONCE = 1_000_000
_VALUED_AT_ONCE = 512
_VALUED_AGAIN = 3
# An encoder's last digits depend on the processor and on the shape of a batch.
_DRIFT = 1e-3


@dataclass(frozen=True)
class ConversationGame:
    prompt: Conversation
    logged: Message | None
    players: Sequence[Player]
    fixed: Sequence[Player]
    """The question, and any other text that the division holds in every prompt."""
    documents: Sequence[str]
    valuation: Valuation
    config: Config
    encoders: Encoders
    rules: int

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.prompt, self.players, self.config.explanation.absence_policy)

    @cached_property
    def bare_prompt(self) -> Conversation:
        """The empty coalition's prompt, without the fixed text either."""
        everything = [*self.players, *self.fixed]
        renderer = Renderer(self.prompt, everything, self.config.explanation.absence_policy)
        return renderer.render(np.zeros((1, len(everything)), dtype=bool))[0]


class ConversationEvaluator(Evaluator[LanguageModel]):
    def __init__(self, game: ConversationGame, declaration: Declaration, ledger: Ledger) -> None:
        super().__init__(declaration, ledger)
        self._game, self._settings = game, game.config.explanation
        self._renderer = game.renderer
        self._calls = ModelCalls(self, game.config.generation, game.prompt)
        answer = ledger.once(facts.ANSWER, self._find_answer)
        self._answer, self._token_offsets = answer["text"], answer["token_offsets"]
        self._scored = game.valuation.scored(self._answer)
        self._encoders = {name for one in game.valuation.summands if (name := one.function.encoder)}
        self._by_prompt: dict[bytes, Output] = {}

    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        payoffs = self._payoffs
        for found in self._outputs(coalitions):
            # An encoder can be slower than the server, and compares every sentence with a whole reply.
            step = min(16, _ENCODED_AT_ONCE // len(self._answer) ** 2) if self._encoders else _VALUED_AT_ONCE
            step = max(step, 1)
            for start in range(0, len(found), step):
                rows, outputs = zip(*found[start : start + step], strict=True)
                yield Chunk(rows, payoffs(outputs), outputs)

    def finish(self) -> None:
        if count := self._settings.noise_repeats:
            needs = self._game.valuation.needs
            repeats = self.ledger.once(
                facts.REPEATS, lambda: self._calls.of_full_prompt(needs, self._scored, count)
            )
            self.ledger.once(facts.REPEAT_PAYOFFS, lambda: list(self._payoffs(repeats)))
        if self._settings.citations:
            self.ledger.once(facts.CLAIMS, self._find_claims)

    @cached_property
    def _payoffs(self) -> Payoffs:
        game = self._game
        for name in sorted(self._encoders):
            source = getattr(game.encoders, name)
            identity = {"model_id": source.model_id, "revision": load_encoder(source).revision}
            self.record_identity(facts.ENCODERS[name], identity)

        def context(options: ValueOptions, field: str) -> Context:
            fixed = (self._answer, self._token_offsets, self._scored, game.documents, game.encoders)
            return Context(*fixed, self._settings.language, options, field, game.rules)

        payoffs = game.valuation.build(context)
        self._check_stored(payoffs)
        return payoffs

    def _check_stored(self, payoffs: Payoffs) -> None:
        """Payoffs that mean different things must never meet in one ledger."""
        valuation, keys = self._game.valuation, list(islice(self.ledger.outputs, _VALUED_AGAIN))
        if not (keys and valuation.repeatable):
            return
        again = payoffs([self.ledger.outputs[key] for key in keys])
        drift = _DRIFT * sum(abs(one.weight) for one in valuation.summands)
        if not np.allclose(again, [self.ledger.payoffs[key] for key in keys], rtol=0, atol=drift):
            raise BackendError("this release gives the job's stored outputs other payoffs; submit a new job")

    def _find_answer(self) -> facts.Answer:
        game = self._game
        if game.logged:
            text = self.model.answer_text(game.logged)
        elif labels := game.valuation.labels:
            (scored,) = self._calls.of_full_prompt(frozenset({Ability.SCORE}), labels)
            text = labels[int(np.argmax([sum(logprobs) for logprobs in scored["logprobs"]]))]
        else:
            text = self._calls.of_full_prompt(frozenset({Ability.GENERATE}), ())[0]["text"]
        if not text.strip():
            raise BackendError("the model's answer to the full prompt is empty; give the answer to explain")
        scores = Ability.SCORE in game.valuation.needs
        return {"text": text, "token_offsets": self.model.token_offsets(text) if scores else []}

    def _outputs(self, coalitions: Coalitions) -> Stream[Output]:
        inherited = self.ledger.get(facts.INHERITED) or {}
        keys = pack(coalitions)
        yield [(row, inherited[key.hex()]) for row, key in enumerate(keys) if key.hex() in inherited]
        # In this order neighbours share their longest prefixes. The full prompt is first: if it is
        # too long for the model, the job fails before anything else is paid for.
        in_reading_order = np.packbits(coalitions[:, self._renderer.reading_order], axis=1)
        rows = [row for row, key in enumerate(keys) if key.hex() not in inherited]
        rows.sort(key=lambda row: in_reading_order[row].tobytes(), reverse=True)
        size = characters(self._game.prompt) + _CHARACTERS_PER_MESSAGE * len(self._game.prompt.messages)
        step = max(64, _CHARACTERS_IN_MEMORY // size)
        for start in range(0, len(rows), step):
            window = rows[start : start + step]
            yield from self._distinct_prompts(window, self._renderer.render(coalitions[window]))

    def _distinct_prompts(self, rows: list[int], prompts: list[Conversation]) -> Stream[Output]:
        """Different coalitions can give the same prompt, as when a word is repeated. It is sent once."""
        waiting: dict[bytes, list[int]] = defaultdict(list)
        known, new = [], {}
        for row, prompt in zip(rows, prompts, strict=True):
            digest = prompt.digest()
            if digest in self._by_prompt:
                known.append((row, self._by_prompt[digest]))
            else:
                new[digest] = prompt
                waiting[digest].append(row)
        yield known
        digests = list(new)
        with keeping():
            for chunk in self._calls.stream(
                list(new.values()), self._game.valuation.needs, self._scored, self._answer
            ):
                self._by_prompt.update((digests[index], output) for index, output in chunk)
                yield [(row, output) for index, output in chunk for row in waiting[digests[index]]]

    def _find_claims(self) -> list[facts.Claim]:
        return [
            {"start": start, "end": end} for start, end in sentences(self._answer, self._settings.language)
        ]
