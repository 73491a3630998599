"""What a job asks of its models and its worker, in amounts that need no rate to be known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from apportion.backends.declarations import Ability, Declaration, RemoteModel, TransformersModel
from apportion.bill.games import Game
from apportion.bill.sizes import Amounts, added, size_of_prompt, size_of_text
from apportion.games.surrogate.sampling import designed_limit
from apportion.subjects.conversation import ConversationSubject
from apportion.subjects.cut_prompts import probes
from apportion.subjects.judging import FRAME_TOKENS, VERDICT_TOKENS, Judge, calls_for_a_verdict
from apportion.subjects.pricing import BYTES_PER_TOKEN

_USUAL_THINKING_TOKENS = 400
_SAMPLED_CHARACTERS = 4000
# The surrogate's time grows with this power of its evaluations.
_FIT_POWER = 1.6


@dataclass(frozen=True)
class Calls:
    """All of a job's to one model. Sizes are sums over them."""

    rates: str
    """Names the model, and its role."""
    prompts: float
    sent: Amounts = field(default_factory=dict)
    answers: Amounts = field(default_factory=dict)
    """The logged answer's size for each reply, which is likely to be as long."""
    replies: Amounts = field(default_factory=dict)
    """What else the model writes."""
    most_written: float = 0
    usage_prefix: str = ""


@dataclass(frozen=True)
class Workload:
    calls: list[Calls]
    """To the job's model, and then to any judge."""
    steps: Amounts
    concurrency: int | None = None
    one_pass: Amounts = field(default_factory=dict)
    passes: Amounts = field(default_factory=dict)
    """That a local model computes."""
    attention: float = 0
    """Passes times the share of the prompt that their tokens attend to, where a whole pass has 1."""


def workload_of(games: Sequence[Game], repeats: int, answered: bool) -> Workload:
    """`repeats` are of the full prompt. `answered` is whether the answer to explain needs no call."""
    subject, model = games[0].plan.subject, games[0].plan.declaration
    lanes = model.concurrency if isinstance(model, RemoteModel) else None
    steps = added((1, {"job": 1}), *((1, _fitting(game)) for game in games))
    if not isinstance(subject, ConversationSubject):
        prompts = sum(game.prompts for game in games)
        rows = games[0].plan.cost.model_calls * prompts / games[0].plan.evaluations
        return Workload([Calls(model.name, prompts)], steps | {"prompts": prompts + rows})
    own, count = _own_calls(subject, games, repeats, answered)
    calls, valued = [own], sum(game.valued for game in games) + repeats
    steps["prompts"] = own.prompts
    if lanes:
        steps["calls"] = ceil(count / lanes)
    if any(one.function.encoder for one in subject.game.valuation.summands):
        steps["encoded"] = valued
    if subject.judge:
        calls.append(_judge_calls(subject, subject.judge, valued))
        steps["judged"] = calls[1].prompts
    if not (isinstance(model, TransformersModel) or model.guide_model):
        return Workload(calls, steps, lanes)
    passes = added(*((1, _passes(game)) for game in games))
    if not lanes:
        steps["scored"] = own.prompts * sum(len(one.encode()) for one in subject.scored) / BYTES_PER_TOKEN
        passes["computed"] = passes.get("computed", 0) + repeats + (not answered)
    attention = passes.pop("attention", 0)
    return Workload(calls, steps, lanes, _one_pass(subject), passes, attention)


def _fitting(game: Game) -> Amounts:
    task = game.plan.task
    fitted = game.fitted * min(task.budget, designed_limit(task.n)) ** _FIT_POWER
    return {"fitted": fitted, "guide_fitted": game.guide_evaluations**_FIT_POWER}


def _own_calls(
    subject: ConversationSubject, games: Sequence[Game], repeats: int, answered: bool
) -> tuple[Calls, float]:
    """With their number: a prompt is sent once for each scored text, and once to generate."""
    game, model = subject.game, subject.declaration
    new_tokens, needs = subject.config.generation.max_new_tokens or 0, game.valuation.needs
    generates, scored = Ability.GENERATE in needs, subject.scored
    asked = max(len(scored) + generates, 1)
    full, empty = (size_of_prompt(one, model) for one in (game.prompt, subject.empty_prompt))
    prompts, wholes = (
        sum(one.prompts for one in games) + repeats,
        sum(one.wholes for one in games) + repeats,
    )
    bare = bool(prompts and game.needs_bare)
    first = not answered
    checks = probes(model, game.prompt) if prompts and (generates or first) else 0
    # Without a logged answer, the one that the model gives is scored.
    unknown: Amounts = {"tokens": 0.75 * new_tokens}
    answers = added(*((1, size_of_text(one, model) if one else unknown) for one in scored))
    sent = added(
        (asked * wholes + first + checks, full),
        (asked * (prompts - wholes) + bare, empty),
        (prompts + bare, answers),
        (bool(checks), {"tokens": new_tokens + model.thinking_tokens}),
    )
    replies, scorings = (
        prompts * generates + (first and Ability.GENERATE in model.abilities),
        (prompts + bare) * len(scored),
    )
    logged = subject.answer_text if generates else ""
    writing = {
        "beyond_answer" if logged else "allowed": replies * new_tokens,
        **_beside_text(model, replies + checks, scorings),
    }
    calls = Calls(
        model.name,
        prompts + first + bare,
        sent,
        added((replies, size_of_text(logged, model) if logged else {})),
        writing,
        replies * new_tokens + (replies + checks) * model.thinking_tokens + scorings * new_tokens,
    )
    return calls, prompts * asked + first + bare + checks


def _judge_calls(subject: ConversationSubject, judge: Declaration, valued: float) -> Calls:
    questions = [one.options.question or "" for one in subject.game.valuation.judged]
    prompts, each = valued * len(questions), calls_for_a_verdict(judge)
    reply: Amounts = {"tokens": 0.75 * (subject.config.generation.max_new_tokens or 0)}
    if subject.answer_text:
        reply = size_of_text(subject.answer_text, judge)
    sent = added(
        (prompts * each, {"tokens": FRAME_TOKENS}),
        (prompts * each, reply),
        (valued * each, size_of_text("".join(questions), judge)),
    )
    scorings, replies = (prompts * each, 0.0) if Ability.SCORE in judge.abilities else (0.0, prompts)
    writing = {"verdicts": replies, **_beside_text(judge, replies, scorings)}
    most = replies * (VERDICT_TOKENS + judge.thinking_tokens) + scorings
    return Calls(f"{judge.name} as a judge", prompts, sent, {}, writing, most, Judge.usage_prefix)


def _beside_text(model: Declaration, replies: float, scorings: float) -> Amounts:
    """A server writes something even when it is asked to score."""
    thinking = replies * min(model.thinking_tokens, _USUAL_THINKING_TOKENS)
    return {"thinking": thinking, "scoring": scorings * isinstance(model, RemoteModel)}


def _one_pass(subject: ConversationSubject) -> Amounts:
    """`Pricing` counts four bytes a token, which a sample of the players' text corrects."""
    texts = subject.game.documents
    sample = " ".join(texts[:: 1 + sum(map(len, texts)) // _SAMPLED_CHARACTERS])[: 2 * _SAMPLED_CHARACTERS]
    if subject.game.prompt.media or not sample:
        return {"tokens": subject.pricing.tokens}
    samples = subject.pricing.tokens * BYTES_PER_TOKEN / len(sample.encode())
    return added((samples, size_of_text(sample, subject.declaration)))


def _passes(game: Game) -> Amounts:
    model, pricing = game.plan.declaration, game.plan.subject.pricing
    if not (pricing and game.prompts):
        return {}
    if not isinstance(model, TransformersModel):
        return {"guide_model": bool(game.guide_evaluations)}
    prices, length = pricing.prices, game.wholes / game.prompts
    opening = 1 - prices.fixed - float(prices.players.sum())
    if game.guide_evaluations and pricing.freezing:
        # The full prompt's keys are frozen already.
        real = game.prompts * prices.fixed + (game.wholes - 1) * float(prices.players.sum())
        guided = game.guide_evaluations * pricing.guide_evaluation
        attention = pricing.freezing / 2 + guided + real * length
        return {"frozen": pricing.freezing, "guided": guided, "computed": real, "attention": attention}
    # In a prefix tree the player at place i follows at most 2^i different starts.
    starts = 2.0 ** np.arange(len(prices.players)).clip(max=32) if model.guide_model else np.inf
    passes = (
        opening
        + game.prompts * prices.fixed
        + float((prices.players * np.minimum(game.wholes, starts)).sum())
    )
    kind = "after_opening" if game.plan.config.explanation.share_opening else "computed"
    return {kind: passes, "attention": passes * (length + 2 * opening)}
