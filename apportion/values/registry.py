"""Every value function by name, and the weighted sum of them that a job asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from apportion.answers.explained import Explained
from apportion.backends.declarations import Ability, Declaration
from apportion.errors import RequestError
from apportion.plugins import plugins
from apportion.schema.config import Explanation, Passage, ValueOptions
from apportion.values import behaviour, classes, logprob, meaning, overlap
from apportion.values.base import Context, Output, Payoffs, ValueFunction

FIELD = "config.explanation"
WEIGHTED_SUM = "weighted_sum"
_SCORES = frozenset({Ability.SCORE})
_GENERATES = frozenset({Ability.GENERATE})
_CLASSIFIES = frozenset({Ability.CLASSIFY})
_BUILT_IN = {
    "tf_logprob": ValueFunction(logprob.tf_logprob, _SCORES),
    "tf_jsd": ValueFunction(logprob.tf_jsd, _SCORES | {Ability.DIVERGENCE}),
    "contrastive": ValueFunction(logprob.contrastive, _SCORES, required=("foil",)),
    "label_margin": ValueFunction(logprob.label_margin, _SCORES, required=("labels",), optional=()),
    "self_logprob": ValueFunction(
        logprob.self_logprob, _GENERATES | {Ability.GENERATE_LOGPROBS}, optional=()
    ),
    "tfidf_cosine": ValueFunction(overlap.tfidf_cosine, _GENERATES),
    "embedding_cosine": ValueFunction(meaning.embedding_cosine, _GENERATES, encoder="embedding"),
    "entailment": ValueFunction(meaning.entailment, _GENERATES, encoder="entailment"),
    "log_odds": ValueFunction(classes.log_odds, _CLASSIFIES, optional=("answer_span", "foil")),
    "probability": ValueFunction(classes.probability, _CLASSIFIES, optional=("answer_span", "foil")),
    "score": ValueFunction(classes.score, _CLASSIFIES),
    "match": ValueFunction(behaviour.match, _GENERATES, optional=(), one_of=("text", "tool")),
    "judge": ValueFunction(behaviour.judge, _GENERATES, required=("question",), optional=("judge",)),
}


@dataclass(frozen=True)
class Summand:
    function: ValueFunction
    weight: float
    options: ValueOptions
    field: str


class Valuation:
    """A job's value function, checked against its model. One function is a sum of one term."""

    def __init__(self, name: str, settings: Explanation, declaration: Declaration) -> None:
        if (name == WEIGHTED_SUM) != bool(settings.terms):
            raise RequestError(
                f"{FIELD}.terms", f'give `terms` with `value_fn: "{WEIGHTED_SUM}"`, and only then'
            )
        if settings.terms and settings.value_options != ValueOptions():
            raise RequestError(f"{FIELD}.value_options", "move these options into the terms that take them")
        self.summands = [
            _summand(term.value_fn, term.weight, term, f"{FIELD}.terms.{i}", declaration)
            for i, term in enumerate(settings.terms or ())
        ] or [_summand(name, 1.0, settings.value_options, f"{FIELD}.value_options", declaration)]
        self.needs = frozenset().union(*(one.function.needs for one in self.summands))
        self.judged = [one for one in self.summands if one.options.question]
        self.repeatable = not self.judged and all(one.function in _BUILT_IN.values() for one in self.summands)
        """Whether an output is known to get the same payoff each time. A judge or a plugin may be noisy."""
        self.labels = next((one.options.labels for one in self.summands if one.options.labels), None)

    @property
    def passages(self) -> list[tuple[Passage, str]]:
        return [(span, one.field) for one in self.summands if (span := one.options.answer_span)]

    def scored(self, explained: Explained) -> list[str]:
        """The texts to force after every prompt. The first is the answer, or the label that it is."""
        if Ability.SCORE not in self.needs:
            return []
        answer, ended = explained.text, explained.label(explained.text)
        foils = [explained.foil(one.options, one.field).text for one in self.summands if one.options.foil]
        labels = [explained.label(label) for one in self.summands for label in one.options.labels or ()]
        return list(dict.fromkeys([ended if ended in labels else answer, *foils, *labels]))

    def check(self, explained: Explained) -> None:
        """Refuse options that do not fit a logged answer before anything is paid for."""
        for one in self.summands:
            explained.span(one.options.answer_span, one.field)
            explained.foil(one.options, one.field)
            if one.options.labels:
                logprob.label_of(explained.text, one.options.labels, one.field)

    def check_tools(self, known: frozenset[str]) -> None:
        """A misspelt name would match no reply, and look like a behaviour that nothing causes."""
        for one in self.summands:
            if one.options.tool and one.options.tool not in known:
                remedy = f"choose one of {', '.join(sorted(known)[:20])}" if known else "match its `text`"
                raise RequestError(f"{one.field}.tool", f"the conversation has no such tool; {remedy}")

    def build(self, context: Callable[[ValueOptions, str], Context]) -> Payoffs:
        built = [(one.weight, one.function.build(context(one.options, one.field))) for one in self.summands]

        def total(outputs: Sequence[Output]) -> list[float]:
            summed = np.sum(
                [weight * np.asarray(payoffs(outputs), float) for weight, payoffs in built], axis=0
            )
            return list(map(float, summed))

        return total


def _summand(name: str, weight: float, options: ValueOptions, field: str, model: Declaration) -> Summand:
    functions: dict[str, ValueFunction] = {**plugins("value_functions"), **_BUILT_IN}
    name_field = f"{field.removesuffix('.value_options')}.value_fn"
    usable = ", ".join(key for key, function in functions.items() if function.needs <= model.abilities)
    if name not in functions:
        raise RequestError(name_field, f"unknown value function {name!r}; choose one of {usable}")
    function = functions[name]
    if lacking := function.needs - model.abilities:
        cause = f"{name} needs a model that can {max(lacking)}, and {model.name} cannot"
        raise RequestError(name_field, f"{cause}; choose one of {usable}")
    for key in ValueOptions.model_fields:
        given = getattr(options, key) is not None
        if key in function.required and not given:
            raise RequestError(f"{field}.{key}", f"{name} needs this option; add it")
        if given and key not in function.required + function.optional + function.one_of:
            raise RequestError(f"{field}.{key}", f"{name} does not take this option; remove it")
    if function.one_of and sum(getattr(options, key) is not None for key in function.one_of) != 1:
        raise RequestError(field, f"{name} needs either `{'` or `'.join(function.one_of)}`; give one")
    return Summand(function, weight, options, field)
