"""A conversation as the subject: its players, its value function and its cost."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from apportion.answers.calls import tool_names
from apportion.answers.explained import part_to_score
from apportion.answers.visible import has_text_beside_calls
from apportion.backends.declarations import Ability, Declaration
from apportion.budgets import Pricing
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.ledger import Ledger
from apportion.prompts.conversation import Conversation, Templating, characters
from apportion.prompts.outline import Outline
from apportion.prompts.partitions import MOST_PASSAGES, divide
from apportion.prompts.parts import parts_of
from apportion.prompts.plain import plain_answer
from apportion.prompts.players import Player, Span, labels_of, player_of
from apportion.readers.log import Log
from apportion.schema.config import AbsencePolicy
from apportion.schema.request import Request
from apportion.schema.result import TEMPLATE_RULES, Label, TokenEstimate
from apportion.subjects.base import Cost, Stored, Subject
from apportion.subjects.conversation_evaluator import ConversationEvaluator, ConversationGame
from apportion.subjects.cut_prompts import probes
from apportion.subjects.judging import JudgedEvaluator, judging_cost
from apportion.subjects.media import (
    MOST_UNGUIDED,
    blind_spots,
    check_files,
    check_senses,
    media_tokens,
    played_whole,
    transcript_tokens,
    unguided_budget,
)
from apportion.subjects.pricing import BYTES_PER_TOKEN, price
from apportion.values.registry import WEIGHTED_SUM, Valuation

FIELD = "config.explanation"
ALL_ROLES = ["system", "developer", "user", "assistant", "tool"]
DEFAULT_NEW_TOKENS = 64
DEFAULT_NOISE_REPEATS = 3
_PROMPTS_PER_PLAYER = 17
_TOKENS_PER_MESSAGE = 5


class ConversationSubject(Subject):
    def __init__(self, request: Request, catalog: Catalog, stored: Stored | None, log: Log) -> None:
        super().__init__(request, catalog, "conversation", log)
        prompt, logged = self._templated(log.prompt, stored), log.answer
        self._logged_text = plain_answer(logged) if logged else None
        check_senses(prompt, self.declaration)
        if not stored:
            self._check_lengths(prompt)
            check_files(prompt, catalog.limits)
        asked = self.config.explanation
        if stored:
            self.rules, self.labels, self.fixed = stored.rules, stored.labels, stored.fixed
        else:
            division = divide(prompt, asked, catalog.limits.players, self._affordable_players(prompt))
            self.labels, self.fixed = labels_of(prompt, division.players), labels_of(prompt, division.fixed)
            asked = asked.model_copy(update=division.resolved)
        # From the labels even for a new job, so that it plays the same game when it is resumed.
        players, fixed = ([player_of(one) for one in labels] for labels in (self.labels, self.fixed))

        value_fn = asked.value_fn or (WEIGHTED_SUM if asked.terms else self.declaration.default_value_fn)
        valuation = Valuation(value_fn, asked, self.declaration)
        if not stored:
            self._check_answer(valuation, whole=asked.verbatim or prompt.continuation)
        self._check_other_answers(valuation)
        valuation.check_tools(
            tool_names(prompt._replace(messages=(*prompt.messages, *filter(None, [logged]))))
        )
        self.judge = self._choose_judge(valuation)
        scores = Ability.SCORE in valuation.needs
        if asked.citations and not scores:
            cause = f"citations need the answer's scores, and {value_fn} has none"
            raise RequestError(f"{FIELD}.citations", f"{cause}; use tf_logprob on a model that scores")
        resolved: dict[str, object] = {
            "roles": asked.roles or ALL_ROLES,
            "absence_policy": self._absence_policy(prompt, [*players, *fixed]),
            "value_fn": value_fn,
            "citations": scores if asked.citations is None else asked.citations,
            "noise_repeats": self._noise_repeats(valuation),
        }
        self._blind_spots = blind_spots(prompt, players, self.declaration)
        if self._unguided:
            resolved["budget"] = unguided_budget(asked, len(players), catalog.limits)
        generation = self.config.generation.model_copy(
            update={"max_new_tokens": self._max_new_tokens(prompt)}
        )
        self.config = self.config.model_copy(
            update={"explanation": asked.model_copy(update=resolved), "generation": generation}
        )
        documents = [one.text for one in self.labels]
        self.game = ConversationGame(
            prompt, logged, players, fixed, documents, valuation, self.config, catalog.encoders, self.rules
        )
        # The model may write tool calls in another form, which only the run can know.
        reader = self.game.reader
        self._explained = reader.explained(reader.read(self._logged_text or "", plain_answer))
        if logged:
            valuation.check(self._explained)
        self._record_authorship(log.author, chosen=any(request.config.backend.model_dump().values()))

    @cached_property
    def _probed(self) -> list[Conversation]:
        """The empty coalition, and two that mix present and absent neighbours."""
        return self.game.renderer.render(np.arange(len(self.labels)) % [[1], [2], [3]] == 1)

    @property
    def empty_prompt(self) -> Conversation:
        return self._probed[0]

    @property
    def answer_text(self) -> str:
        """Empty if the log has none."""
        return self._explained.text

    @cached_property
    def scored(self) -> Sequence[str]:
        return self.game.valuation.scored(self._explained)

    @cached_property
    def fingerprint(self) -> str:
        answer = Conversation(tuple(filter(None, [self.game.logged])))
        shown = [self.game.prompt, answer, *self._probed]
        return hashlib.sha256(b"".join(one.digest() for one in shown)).hexdigest()

    @property
    def prompt_tokens(self) -> float:
        return 0 if self._unguided else self._prompt_tokens(self.game.prompt)

    @property
    def _unguided(self) -> bool:
        return self._blind_spots > 0 and len(self.labels) - self._blind_spots <= MOST_UNGUIDED

    @cached_property
    def pricing(self) -> Pricing:
        new_tokens = self.config.generation.max_new_tokens or 0
        answers = self.scored or [self.answer_text]
        documents = [-1 - n if one.document is None else one.document for n, one in enumerate(self.labels)]
        lengths = sum(_tokens(answer) or new_tokens for answer in answers)
        pricing = price(self.game, self.declaration, lengths, np.array(documents))
        return replace(pricing, faithful=False) if self._blind_spots else pricing

    def cost(self, evaluations: int, passes: float | None = None) -> Cost:
        game, new_tokens = self.game, self.config.generation.max_new_tokens or 0
        full = self._prompt_tokens(game.prompt)
        # On average a coalition holds half of the players.
        absent = (
            sum(map(_tokens, game.documents)) / 2 if self.config.explanation.absence_policy != "pad" else 0
        )
        absent += (
            sum(media_tokens(one, self.declaration) for one in played_whole(game.prompt, game.players)) / 2
        )
        absent -= game.replacements.sum() / BYTES_PER_TOKEN / 2
        answers = self.scored
        generates = Ability.GENERATE in game.valuation.needs
        calls = evaluations * (len(answers) + generates)
        extra_calls = (game.logged is None) + (self.config.explanation.noise_repeats or 0)
        if generates or game.logged is None:
            extra_calls += probes(self.declaration, game.prompt)
        bare = [game.bare_prompt] if game.needs_bare else []
        lengths = [_tokens(answer) or new_tokens for answer in answers]
        each = min(passes / evaluations * full, full - min(absent, 0)) if passes else full - absent
        replies = evaluations * generates + extra_calls
        tokens = TokenEstimate(
            prompt=math.ceil(calls * each + extra_calls * full + sum(map(self._prompt_tokens, bare))),
            scored=math.ceil(evaluations * sum(lengths) + sum(lengths[: len(bare)])),
            generated=replies * new_tokens,
        )
        own = Cost(calls + extra_calls + len(bare), tokens, replies * self.declaration.thinking_tokens)
        return self._within_limit(own + self.judge_cost(evaluations))

    def _within_limit(self, cost: Cost) -> Cost:
        total, limit = sum(count for _, count in cost.tokens or ()), self.catalog.limits.job_tokens
        if total > limit:
            remedy = "lower the budget, or choose larger players"
            raise RequestError(f"{FIELD}.budget", f"this needs about {total} tokens, over {limit}; {remedy}")
        return cost

    def judge_cost(self, evaluations: int) -> Cost:
        """The part of `cost` that falls on the judge."""
        if not self.judge:
            return Cost(0)
        replies = evaluations + (self.config.explanation.noise_repeats or 0)
        questions = [one.options.question or "" for one in self.game.valuation.judged]
        tokens = (self.config.generation.max_new_tokens or 0) + max(map(_tokens, questions))
        return judging_cost(self.judge, replies * len(questions), tokens)

    def open(self, ledger: Ledger) -> ConversationEvaluator:
        if self.judge:
            return JudgedEvaluator(self.game, self.declaration, ledger, self.judge)
        return ConversationEvaluator(self.game, self.declaration, ledger)

    def parts(self, players: Sequence[int]) -> dict[int, list[Label]]:
        """The next level of the outline in each of these players that has one."""
        game, settings = self.game, self.config.explanation
        most = max(2, min(MOST_PASSAGES, self._affordable_players(game.prompt)) // (settings.zoom_count or 1))
        found = parts_of(Outline(game.prompt, settings.language), [game.players[i] for i in players], most)
        return {i: labels_of(game.prompt, parts) for i, parts in zip(players, found, strict=True) if parts}

    def with_parts(self, parts: Mapping[int, list[Label]]) -> Stored:
        """For a game of these parts, and of all the undivided players as one."""
        game = self.game
        others = [span for i, one in enumerate(game.players) if i not in parts for span in one.spans]
        rest = [Player(tuple(sorted(others, key=Span.position)))] if others else []
        labels = [*chain.from_iterable(parts.values()), *labels_of(game.prompt, rest)]
        return Stored(self.rules, labels, self.fixed, [], self.stored.log if self.stored else None)

    def _templated(self, prompt: Conversation, stored: Stored | None) -> Conversation:
        if stored and stored.rules < TEMPLATE_RULES:
            return prompt._replace(templating=Templating(before_0_3=True))
        given = self.declaration.template_kwargs | json.loads(prompt.templating.kwargs)
        kwargs = json.dumps(given, ensure_ascii=False)
        verbatim = self.config.explanation.verbatim
        return prompt._replace(
            templating=Templating(kwargs, has_text_beside_calls(prompt), verbatim=verbatim)
        )

    def _prompt_tokens(self, prompt: Conversation) -> float:
        texts = [prompt.tools or "", *map(plain_answer, prompt.messages)]
        media = sum(media_tokens(one, self.declaration) for one in prompt.media)
        return sum(map(_tokens, texts)) + media + _TOKENS_PER_MESSAGE * (len(prompt.messages) + 1)

    def _affordable_players(self, prompt: Conversation) -> int:
        """How many the default budget can pay for within the operator's limits."""
        limits, tokens = self.catalog.limits, self._prompt_tokens(prompt) + _tokens(self._logged_text or "")
        return int(min(limits.evaluations, limits.job_tokens / tokens) / _PROMPTS_PER_PLAYER)

    def _choose_judge(self, valuation: Valuation) -> Declaration | None:
        judge = None
        for one in valuation.judged:
            name, field = one.options.judge, f"{one.field}.judge"
            named = self.catalog.judge(name, field) if name else self.declaration
            if judge not in (None, named):
                raise RequestError(field, "a job has one judge; name the same one in each term")
            judge = named
        return judge

    def _check_lengths(self, prompt: Conversation) -> None:
        limits = self.catalog.limits
        if (length := characters(prompt)) > limits.prompt_characters:
            cause = f"the prompt has {length} characters, over the limit of {limits.prompt_characters}"
            raise RequestError("snapshot", f"{cause}; shorten it")

    def _absence_policy(self, prompt: Conversation, players: Sequence[Player]) -> AbsencePolicy:
        asked, limit = self.config.explanation, self.catalog.limits.prompt_characters
        if asked.replacement is None:
            return asked.absence_policy
        if asked.absence_policy == "pad":
            raise RequestError(f"{FIELD}.replacement", "give this or the `absence_policy` pad; remove one")
        growth = (len(asked.replacement) - (span.end - span.start) for one in players for span in one.spans)
        if (length := characters(prompt) + sum(max(more, 0) for more in growth)) > limit:
            cause = f"with it a prompt has up to {length} characters, over the limit of {limit}"
            raise RequestError(f"{FIELD}.replacement", f"{cause}; shorten it, or choose larger players")
        return "neutral"

    def _check_answer(self, valuation: Valuation, whole: bool) -> None:
        """Reasoning that is left out costs nothing, however long it is."""
        text, limit = self._logged_text or "", self.catalog.limits.new_tokens
        if text and not whole:
            text = text[slice(*part_to_score(text, valuation.passages))]
        if _tokens(text) > limit:
            raise RequestError("snapshot", f"the answer is over the limit of {limit} tokens; shorten it")

    def _check_other_answers(self, valuation: Valuation) -> None:
        limit = self.catalog.limits.new_tokens
        for one in valuation.summands:
            for key, texts in (("foil", [one.options.foil or ""]), ("labels", one.options.labels or [])):
                if any(_tokens(text) > limit for text in texts):
                    raise RequestError(
                        f"{one.field}.{key}", f"an answer's limit is {limit} tokens; shorten it"
                    )

    def _max_new_tokens(self, prompt: Conversation) -> int:
        asked, limit = self.config.generation.max_new_tokens, self.catalog.limits.new_tokens
        if asked and asked > limit:
            raise RequestError("config.generation.max_new_tokens", f"the limit is {limit}; lower it")
        # A regenerated answer that is cut off cannot match a longer logged one.
        needed = max(1.5 * _tokens(self._logged_text or ""), transcript_tokens(prompt, self.declaration))
        return asked or min(limit, max(DEFAULT_NEW_TOKENS, math.ceil(needed)))

    def _noise_repeats(self, valuation: Valuation) -> int:
        asked = self.config.explanation.noise_repeats
        if Ability.GENERATE not in valuation.needs:
            return 0
        return (0 if self.declaration.deterministic else DEFAULT_NOISE_REPEATS) if asked is None else asked

    def _record_authorship(self, author: str | None, chosen: bool) -> None:
        model = self.config.backend.model_id
        same = author in (model, self.declaration.name)
        if self.game.logged is None:
            self.answer_source, self.stand_in = "generated", False
            if author and not same:
                self.notes.append(f"The answer is generated by {model}, not by the snapshot's model.")
            return
        self.answer_source, self.stand_in = "given", None if author is None else not same
        if self.stand_in:
            self.notes.append(f"Another model wrote the answer. The values show what makes {model} give it.")
        elif author is None and not chosen:
            self.notes.append(f"The log names no model. The values show what makes {model} give its answer.")


def _tokens(text: str) -> float:
    return len(text.encode()) / BYTES_PER_TOKEN
