"""Plays a classifier's game. Its answer is a label, and its outputs are logits."""

import numpy as np

from apportion import facts
from apportion.answers.classes import Head, classes_in
from apportion.answers.explained import Answer
from apportion.backends.declarations import Ability, Declaration
from apportion.games.driver import anchor_keys
from apportion.games.ledger import Ledger
from apportion.prompts.plain import plain_answer
from apportion.subjects.conversation_evaluator import ConversationEvaluator, ConversationGame


class ClassifierEvaluator(ConversationEvaluator):
    def __init__(self, game: ConversationGame, declaration: Declaration, ledger: Ledger, head: Head) -> None:
        self._head = head
        super().__init__(game, declaration, ledger)

    def finish(self) -> None:
        self.ledger.once(facts.TARGET, self._target)

    def _find_answer(self) -> Answer:
        if self.game.logged:
            text = plain_answer(self.game.logged)
        else:
            logits = self._calls.of_full_prompt(frozenset({Ability.CLASSIFY}), ())["logits"]
            text = f"{logits[0]:.4g}" if len(logits) == 1 else self._head["labels"][np.argmax(logits)]
        return self.game.reader.read(text, plain_answer) | {"head": self._head}

    def _target(self) -> facts.Target:
        """With a note where the class that is explained is not plain from the answer."""
        head, first = self.explained.answer["head"], self.game.valuation.summands[0]
        span = self.explained.span(first.options.answer_span, first.field)
        own, *others = classes_in(self.explained.text[slice(*span)], head)
        logits = self.ledger.outputs[anchor_keys(len(self.game.players))[1]]["logits"]
        label, likeliest = head["labels"][own], head["labels"][np.argmax(logits)]
        notes = []
        if head["kind"] == "one_of" and label != likeliest:
            notes.append(f"The model gives this text the label {likeliest}. The values explain {label}.")
        elif head["kind"] == "any_of" and logits[own] < 0:
            notes.append(f"The values explain {label}, though the model finds it unlikely for this text.")
        elif others or (len(logits) > 1 and self.explained.text.casefold() != label.casefold()):
            notes.append(f"The values explain the label {label}.")
        return {"output": label, "column": own, "on_request": False, "note": " ".join(notes) or None}
