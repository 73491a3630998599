"""A text that a classifier or a reranker reads, as the subject."""

import math
import re
from functools import cached_property

import numpy as np

from apportion.answers.classes import Head, classes_in, listed
from apportion.backends.declarations import Declaration
from apportion.budgets import Pricing
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.ledger import Ledger
from apportion.games.registry import AUTO
from apportion.games.surrogate.small_coalitions import FEWEST_PLAYERS, MEAN_SHARE, suits
from apportion.prompts.bare import bare_text, holds_documents, pair_order, texts_in
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer
from apportion.prompts.segmentation import words
from apportion.readers.log import Log
from apportion.readers.node import Node
from apportion.schema.config import Backend, Budget, Explanation
from apportion.schema.request import Request
from apportion.schema.result import TokenEstimate
from apportion.subjects.base import Cost, Stored
from apportion.subjects.classifier_evaluator import ClassifierEvaluator
from apportion.subjects.conversation import ConversationSubject
from apportion.subjects.pricing import price
from apportion.values.classes import class_of

MOST_DEFAULT_WORDS = 400
_LONGEST_WORDS = 20_000
_DEFAULT_PASSES = 140
_SHORT_TEXT_EVALUATIONS = 256
_LABEL_KEYS = ("label", "labels", "predicted_label", "prediction")
_LIKE_A_LABEL = re.compile(r"\s*(\S{1,40}( \S{1,40}){0,2}(?<![.!?。！？])|[\[{].*\"label\".*)\s*", re.DOTALL)


class ClassifierSubject(ConversationSubject):
    def __init__(
        self,
        request: Request,
        catalog: Catalog,
        stored: Stored | None,
        log: Log,
        model: Declaration,
        head: Head,
    ) -> None:
        self._head = head
        log = _with_label(log, Node(dict(request.snapshot), ("snapshot",)).take(*_LABEL_KEYS), head)
        backend = Backend(kind=model.kind, model_id=model.model_id)
        settings = request.config.explanation if stored else _with_players(request.config.explanation, log)
        config = request.config.model_copy(update={"backend": backend, "explanation": settings})
        super().__init__(request.model_copy(update={"config": config}), catalog, stored, log)
        self._check_classes()
        if settings.estimator == AUTO and settings.budget == Budget():
            self.config.explanation.budget = Budget(evaluations=self._default_evaluations())

    @cached_property
    def pricing(self) -> Pricing:
        return price(self.game, self.declaration, 0, np.arange(len(self.labels)))

    def open(self, ledger: Ledger) -> ClassifierEvaluator:
        return ClassifierEvaluator(self.game, self.declaration, ledger, self._head)

    def cost(self, evaluations: int, passes: float | None = None) -> Cost:
        n, predicts = len(self.labels), self.game.logged is None
        if self.config.explanation.estimator == AUTO and suits(n, evaluations):
            passes = n * self._price(1 / n) + (evaluations - n) * self._price(MEAN_SHARE)
        else:
            passes = evaluations * self._price(1 / 2)
        tokens = TokenEstimate(
            prompt=math.ceil(self.pricing.tokens * (passes + predicts)), scored=0, generated=0
        )
        return self._within_limit(Cost(evaluations + predicts, tokens))

    def _price(self, share: float) -> float:
        """In passes, of a coalition with this share of the players."""
        prices = self.pricing.prices
        return prices.fixed + share * float(prices.players.sum())

    def _default_evaluations(self) -> int:
        n = len(self.labels)
        affordable = _SHORT_TEXT_EVALUATIONS
        if n >= FEWEST_PLAYERS:
            affordable = n + max(n, int(_DEFAULT_PASSES / self._price(MEAN_SHARE)))
        return min(affordable, 2**n, self.catalog.limits.evaluations)

    def _check_classes(self) -> None:
        for one in self.game.valuation.summands:
            if one.options.foil:
                class_of(one.options.foil, self._head, f"{one.field}.foil")
            if one.options.answer_span and self.game.logged:
                span = self._explained.span(one.options.answer_span, one.field)
                class_of(self._explained.text[slice(*span)], self._head, f"{one.field}.answer_span")


def _with_label(log: Log, label: Node, head: Head) -> Log:
    """A final assistant message is the logged label or, as for a guardrail, a part of the text."""
    prompt, answer, notes = log.prompt, log.answer, []
    said = plain_answer(answer) if answer else ""
    if answer and label and not classes_in(said, head):
        prompt, answer = prompt._replace(messages=(*prompt.messages, answer)), None
    elif answer and not classes_in(said, head):
        if prompt.continuation or _LIKE_A_LABEL.fullmatch(said):
            remedy = "If it is a part of the text, give the logged label as `label`"
            raise RequestError("snapshot", f"the answer is {_no_label(head)}. {remedy}")
        prompt, answer = prompt._replace(messages=(*prompt.messages, answer)), None
        notes.append("The last assistant message is no label, so the model reads it as a part of the text.")
    ignored = log.ignored_keys
    if label and not answer:
        if not classes_in(label.as_text(), head):
            raise label.error(f"this is {_no_label(head)}")
        answer = Message("assistant", label.as_text())
        ignored = [key for key in ignored if key != label.path[-1]]
    if reading := _how_it_reads(prompt, head):
        notes.append(reading)
    # The reader's note on a missing answer is about language models.
    kept = [note for note in log.notes if "a generated one" not in note]
    return log._replace(prompt=prompt, answer=answer, ignored_keys=ignored, notes=[*kept, *notes])


def _how_it_reads(prompt: Conversation, head: Head) -> str | None:
    if pair_order(prompt, head):
        return "The model reads the two texts as a pair."
    if (count := len(texts_in(prompt))) < 2:
        return None
    if len(head["labels"]) == 1 and any(map(holds_documents, prompt.messages)):
        raise RequestError("snapshot", "this model rates one passage for one query; send a request for each")
    return f"The model reads the {count} texts as one, a line each and without their roles."


def _no_label(head: Head) -> str:
    if len(head["labels"]) == 1:
        return "no number, and the model gives one score; give that score, or leave it out"
    return f"none of the model's labels; use one of {listed(head)}, or leave it out"


def _with_players(asked: Explanation, log: Log) -> Explanation:
    """Words, as far as a usual classifier reads. Nothing in its text is a question that it answers."""
    defaults: dict[str, object] = {"keep_question": bool(asked.keep_question)}
    text = bare_text(log.prompt)
    if not (asked.players or asked.spans) and len(text) <= _LONGEST_WORDS and any(map(str.isalnum, text)):
        defaults["players"] = "tokens" if len(words(text)) <= MOST_DEFAULT_WORDS else None
    return asked.model_copy(update=defaults)
