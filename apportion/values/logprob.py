"""Value functions that read the model's probabilities."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean

from scipy.special import logsumexp

from apportion.answers.labels import matching_labels
from apportion.errors import RequestError
from apportion.prompts.segmentation import Offsets
from apportion.values.base import Context, Output, Payoffs


def tokens_in(span: Offsets, token_offsets: Sequence[int]) -> slice:
    """The tokens that overlap a span. Several tokens start at one offset when a character is split."""
    start, end = span
    first = max(bisect_right(token_offsets, start) - 1, 0)
    return slice(token_offsets.index(token_offsets[first]), max(bisect_right(token_offsets, end - 1), 1))


def mean_logprobs(outputs: Sequence[Output], tokens: slice) -> list[float]:
    return [fmean(output["logprobs"][0][tokens]) for output in outputs]


def tf_logprob(context: Context) -> Payoffs:
    tokens = tokens_in(context.span, context.token_offsets)
    return lambda outputs: mean_logprobs(outputs, tokens)


def tf_jsd(context: Context) -> Payoffs:
    """1 where the next-token distributions along the answer equal the full prompt's, 0 where disjoint."""
    tokens = tokens_in(context.span, context.token_offsets)
    return lambda outputs: [1 - fmean(output["divergences"][tokens]) / math.log(2) for output in outputs]


def contrastive(context: Context) -> Payoffs:
    text, parts_at = context.explained.foil(context.options, context.field)
    foil = context.scored.index(text)
    if parts_at is not None:
        # The log-odds of the two names, since the text before them is the same.
        named = tokens_in((0, parts_at), context.token_offsets)
        return lambda outputs: [
            sum(one["logprobs"][0][named]) - sum(one["logprobs"][foil]) for one in outputs
        ]
    tokens = tokens_in(context.span, context.token_offsets)
    return lambda outputs: [
        answer - fmean(output["logprobs"][foil])
        for answer, output in zip(mean_logprobs(outputs, tokens), outputs, strict=True)
    ]


def label_margin(context: Context) -> Payoffs:
    """The log-odds of the answer's label against all other labels together."""
    labels = list(dict.fromkeys(context.options.labels or ()))
    chosen = label_of(context.answer, labels, context.field)
    position = {label: context.scored.index(context.explained.label(label)) for label in labels}
    own = position[chosen]
    others = [other for other in dict.fromkeys(position.values()) if other != own]

    def margin(logprobs: list[list[float]]) -> float:
        return sum(logprobs[own]) - float(logsumexp([sum(logprobs[other]) for other in others]))

    return lambda outputs: [margin(output["logprobs"]) for output in outputs]


def label_of(answer: str, labels: Sequence[str], field: str) -> str:
    matches = matching_labels(answer, labels)
    if len(matches) != 1 or len(set(map(str.strip, labels))) < 2:
        raise RequestError(f"{field}.labels", "list two or more different labels, one of them the answer")
    return matches[0]


def self_logprob(context: Context) -> Payoffs:
    """How sure the model is of its own answer, whatever that answer is."""
    return lambda outputs: [fmean(output["own_logprobs"]) for output in outputs]
