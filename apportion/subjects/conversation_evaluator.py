"""Plays a conversation's game: coalitions to prompts, prompts to outputs, outputs to payoffs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from apportion import facts
from apportion.answers.claims import Claim, find_claims
from apportion.answers.explained import Answer, Explained, as_compared
from apportion.answers.reading import AnswerReader
from apportion.backends.base import Continuation, HasTemplate, LanguageModel, Stream, Written
from apportion.backends.declarations import Ability, Declaration
from apportion.backends.loading import keeping
from apportion.catalog import Encoders
from apportion.errors import BackendError
from apportion.games.aggregators import Integers
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger, pack
from apportion.prompts.absence import Renderer
from apportion.prompts.conversation import Conversation, Message, characters
from apportion.prompts.media_absence import MediaRenderer
from apportion.prompts.players import Player
from apportion.schema.config import Config, ValueOptions
from apportion.schema.result import FIRST_RULES, TEMPLATE_RULES
from apportion.subjects.base import Evaluator
from apportion.subjects.model_calls import ModelCalls
from apportion.values.base import Context, Judging, Output, Payoffs
from apportion.values.encoder import load_encoder
from apportion.values.registry import Valuation

_CHARACTERS_IN_MEMORY = 2_000_000
_CHARACTERS_PER_MESSAGE = 30
# Rendering more takes seconds, in which a job cannot be stopped.
_MESSAGES_AT_ONCE = 50_000
_ENCODED_AT_ONCE = 1_000_000
_VALUED_AT_ONCE = 512
_VALUED_AGAIN = 3
# An encoder's last digits depend on the processor and on the shape of a batch.
_DRIFT = 1e-3
# Claims times players, which is the size of the result.
_CITED_VALUES = 250_000
_SCORE = frozenset({Ability.SCORE})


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
    def renderer(self) -> Renderer | MediaRenderer:
        return self._renderer_of(self.players)

    def _renderer_of(self, players: Sequence[Player]) -> Renderer | MediaRenderer:
        settings = self.config.explanation
        of_text = partial(Renderer, policy=settings.absence_policy, replacement=settings.replacement)
        return (
            MediaRenderer(self.prompt, players, of_text)
            if self.prompt.media
            else of_text(self.prompt, players)
        )

    @property
    def guide_has_fillers(self) -> bool:
        """Earlier releases' guides left absent players out, whatever the policy."""
        return self.rules >= TEMPLATE_RULES and self.config.explanation.absence_policy != "delete"

    @cached_property
    def replacements(self) -> Integers:
        """The bytes of the caller's text that stand for each player when it is absent."""
        length = len((self.config.explanation.replacement or "").encode())
        return np.array([length * len(one.spans) for one in self.players])

    @cached_property
    def bare_prompt(self) -> Conversation:
        """The empty coalition's prompt, without the fixed text either."""
        settings, messages = self.config.explanation, self.prompt.messages
        if settings.spans or any(one.role not in (settings.roles or ()) for one in messages):
            # `fixed` does not list what these settings leave out of the game.
            return self.prompt._replace(messages=tuple(one.with_content("") for one in messages), tools=None)
        everything = [*self.players, *self.fixed]
        return self._renderer_of(everything).render(np.zeros((1, len(everything)), dtype=bool))[0]

    @cached_property
    def needs_bare(self) -> bool:
        """Whether citations must measure what the fixed text gives each claim."""
        if not self.config.explanation.citations or self.rules == FIRST_RULES:
            return False
        return self.bare_prompt != self.renderer.render(np.zeros((1, len(self.players)), dtype=bool))[0]

    @cached_property
    def reader(self) -> AnswerReader:
        verbatim = self.config.explanation.verbatim or self.rules == FIRST_RULES
        return AnswerReader(self.prompt, self.logged, self.valuation.passages, verbatim)


class ConversationEvaluator(Evaluator[LanguageModel]):
    judge: Judging | None = None

    def __init__(self, game: ConversationGame, declaration: Declaration, ledger: Ledger) -> None:
        super().__init__(declaration, ledger)
        self.game, self._settings = game, game.config.explanation
        self._renderer = game.renderer
        self._calls = ModelCalls(self, game.config.generation, game.prompt)
        self.explained = game.reader.explained(ledger.once(facts.ANSWER, self._find_answer))
        self._answer = self.explained.answer["text"]
        self.scored = [self._to_score(text, self.explained) for text in game.valuation.scored(self.explained)]
        self._encoders = {name for one in game.valuation.summands if (name := one.function.encoder)}
        self._by_prompt: dict[bytes, Output] = {}

    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        payoffs = self.payoffs
        for found in self._outputs(coalitions):
            # An encoder can be slower than the server, and compares every sentence with a whole reply.
            step = min(16, _ENCODED_AT_ONCE // len(self._answer) ** 2) if self._encoders else _VALUED_AT_ONCE
            step = max(step, 1)
            for start in range(0, len(found), step):
                rows, outputs = zip(*found[start : start + step], strict=True)
                yield Chunk(rows, payoffs(outputs), outputs)

    def prepare(self) -> None:
        _ = self.model, self.payoffs
        self._calls.check_context(self.game.valuation.needs)

    def finish(self) -> None:
        if count := self._settings.noise_repeats:
            needs = self.game.valuation.needs
            repeats = self.ledger.once(facts.REPEATS, lambda: self._calls.repeats(needs, self.scored, count))
            self.ledger.once(facts.REPEAT_PAYOFFS, lambda: list(self.payoffs(repeats)))
        if self._settings.citations:
            self.ledger.once(facts.CLAIMS, self._find_claims)
        # A reanalysis of a closed sample calls no model.
        if self.game.needs_bare and facts.CLOSED_SAMPLE not in self.ledger:
            self.ledger.once(facts.BARE, self._score_bare)

    @cached_property
    def payoffs(self) -> Payoffs:
        game = self.game
        for name in sorted(self._encoders):
            source = getattr(game.encoders, name)
            identity = {"model_id": source.model_id, "revision": load_encoder(source).revision}
            self.record_identity(facts.ENCODERS[name], identity)

        def context(options: ValueOptions, field: str) -> Context:
            fixed = (self.explained, self.scored, game.documents, game.encoders)
            return Context(*fixed, self._settings.language, options, field, game.rules, self.judge)

        valued, answer = game.valuation.build(context), self.explained.answer

        def of_outputs(outputs: Sequence[Output]) -> Sequence[float]:
            return valued(
                [
                    one | {"text": as_compared(one["text"], answer)} if "text" in one else one
                    for one in outputs
                ]
            )

        self._check_stored(of_outputs)
        return of_outputs

    def _check_stored(self, payoffs: Payoffs) -> None:
        """Payoffs that mean different things must never meet in one ledger."""
        valuation, keys = self.game.valuation, list(islice(self.ledger.outputs, _VALUED_AGAIN))
        if not (keys and valuation.repeatable):
            return
        again = payoffs([self.ledger.outputs[key] for key in keys])
        drift = _DRIFT * sum(abs(one.weight) for one in valuation.summands)
        if not np.allclose(again, [self.ledger.payoffs[key] for key in keys], rtol=0, atol=drift):
            raise BackendError("this release gives the job's stored outputs other payoffs; submit a new job")

    def _find_answer(self) -> Answer:
        game, cut_off = self.game, False
        if game.logged:
            text = self._write(game.logged)
        elif labels := game.valuation.labels:
            unanswered = game.reader.explained(Answer(text="", token_offsets=[]))
            ended = [self._to_score(unanswered.label(label), unanswered) for label in labels]
            scored = self._calls.of_full_prompt(_SCORE, ended)
            text = labels[int(np.argmax([sum(logprobs) for logprobs in scored["logprobs"]]))]
        else:
            generated = self._calls.of_full_prompt(frozenset({Ability.GENERATE}), ())
            text, cut_off = self._write(generated["text"]), generated.get("cut_off", False)
        if not text.strip():
            raise BackendError("the model's answer to the full prompt is empty; give the answer to explain")
        answer = game.reader.read(text, self._write)
        if Ability.SCORE in game.valuation.needs:
            whole = Explained(answer)
            answer["token_offsets"] = self.model.token_offsets(self._to_score(whole.text, whole))
        if cut_off:
            answer["cut_off"] = True
        return answer

    def _write(self, answer: Message | str) -> str:
        if self.game.rules >= TEMPLATE_RULES and isinstance(model := self.model, HasTemplate):
            return model.write(self.game.prompt, answer)
        return answer if isinstance(answer, str) else self.model.answer_text(answer)

    def _to_score(self, text: str, explained: Explained) -> str:
        prompt = self.game.prompt
        if prompt.continuation:
            return Continuation(text)
        return Written(text, prompt, explained.markup_in(text)) if self.game.rules >= TEMPLATE_RULES else text

    def _outputs(self, coalitions: Coalitions) -> Stream[Output]:
        inherited = self.ledger.get(facts.INHERITED) or {}
        keys = pack(coalitions)
        yield [(row, inherited[key.hex()]) for row, key in enumerate(keys) if key.hex() in inherited]
        rows = [row for row in self.in_order(coalitions) if keys[row].hex() not in inherited]
        messages = len(self.game.prompt.messages)
        size = characters(self.game.prompt) + _CHARACTERS_PER_MESSAGE * messages
        step = max(min(64, _MESSAGES_AT_ONCE // messages), _CHARACTERS_IN_MEMORY // size, 1)
        for start in range(0, len(rows), step):
            window = rows[start : start + step]
            yield from self._distinct_prompts(window, self._renderer.render(coalitions[window]))

    def in_order(self, coalitions: Coalitions) -> list[int]:
        """The rows, so that neighbours share their longest prefixes.

        The full prompt is first: if it is too long for the model, the job fails before anything else is paid.
        """
        in_reading_order = np.packbits(coalitions[:, self._renderer.reading_order], axis=1)
        return sorted(range(len(coalitions)), key=lambda row: in_reading_order[row].tobytes(), reverse=True)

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
                list(new.values()), self.game.valuation.needs, self.scored, self._answer
            ):
                self._by_prompt.update((digests[index], output) for index, output in chunk)
                yield [(row, output) for index, output in chunk for row in waiting[digests[index]]]

    def _find_claims(self) -> list[Claim]:
        most = max(_CITED_VALUES // len(self.game.players), 1)
        return find_claims(self.explained.answer, self._settings.language, most)

    def _score_bare(self) -> Output:
        return self.only(self._calls.stream([self.game.bare_prompt], _SCORE, self.scored[:1], None))
