"""A job that starts from an archived ledger. It calls the model only to draw more, or for curves."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, cast

import numpy as np

from apportion import facts
from apportion.backends.declarations import Ability
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.estimator import Coalitions, Draws, Task
from apportion.games.ledger import Ledger, unpack
from apportion.games.registry import estimators
from apportion.games.surrogate.sampling import designed_limit
from apportion.plan import Plan, make_subject, plan_subject
from apportion.prompts.plain import plain_answer
from apportion.report.audit import distinct_evaluations
from apportion.schema.config import Explanation
from apportion.schema.parsing import parse
from apportion.schema.settings import settings_of
from apportion.subjects.base import Stored
from apportion.subjects.conversation import ConversationSubject
from apportion.values.base import Output

FIELD = "explanation"
_SETTINGS = settings_of(Explanation)
_EVALUATIONS_A_LINE = 4096


def derive(
    parent: Plan, ledger: Ledger, changes: dict[str, Any], catalog: Catalog
) -> tuple[Plan, list[bytes]]:
    """The child's plan and the ledger that it starts from. `changes` is a partial `config.explanation`."""
    try:
        child = _plan(parent, changes, catalog)
        draws_more = _has_more(parent, child) or _asks_for_more(parent, child, ledger)
        if not draws_more:
            _check_same_sample(parent, child)
    except RequestError as error:
        field = error.field.removeprefix(f"config.{FIELD}.")
        raise RequestError(f"{FIELD}.{field}", error.message) from None

    lines: list[bytes] = []
    start = Ledger(sink=lambda new, _: lines.extend(new))
    before, after = parent.config.explanation, child.config.explanation
    revalued = any(
        setting.reanalysis == "revalues" and getattr(before, key) != getattr(after, key)
        for key, setting in _SETTINGS.items()
    )
    rearranged = _rearranging(parent, child, ledger) if revalued else None
    _inherit(ledger, start, rearranged)
    if not draws_more:
        start.once(facts.CLOSED_SAMPLE, lambda: {"closed": True})
        for draws in ledger.rounds:
            start.add_round(draws)
    elif child.estimator.continues:
        start.add_round(Draws(_head_start(ledger, child.task)))
    if child.guide_pricing and (guide := ledger.parts.get(facts.GUIDE_PART)):
        part = start.part(facts.GUIDE_PART)
        _inherit(guide, part, rearranged)
        part.add_round(Draws(np.vstack([draws.coalitions for draws in guide.rounds])))
        part.flush()
    start.flush()
    return child, lines


def _head_start(ledger: Ledger, task: Task) -> Coalitions:
    """The parent's coalitions, as many as the surrogate takes in. The rest are free if drawn again."""
    return unpack(list(ledger.payoffs)[: min(task.budget, designed_limit(task.n)) - 2], task.n)


def _plan(parent: Plan, changes: dict[str, Any], catalog: Catalog) -> Plan:
    before = parent.config.explanation
    asked = parse(Explanation, changes)
    changed = [key for key in changes if getattr(asked, key) != getattr(before, key)]
    for key in changed:
        if _SETTINGS[key].reanalysis == "fixed":
            raise RequestError(key, "the stored coalitions depend on this; submit a new job to change it")
    reset = {key for change in changed for key in _SETTINGS[change].resets}
    kept = [key for key, one in _SETTINGS.items() if one.inherited and key not in {*reset, *changes}]
    settings = asked.model_copy(update={key: getattr(before, key) for key in kept})
    request = parent.request.model_copy(
        update={"config": parent.config.model_copy(update={"explanation": settings})}
    )
    old = parent.subject
    subject = make_subject(
        request, catalog, old.stored or Stored(old.rules, old.labels, old.fixed, old.notes)
    )
    sample = parent.task.budget
    if "budget" in changed:
        child = plan_subject(request, subject)
        if child.task.budget != sample:
            return child
    # The setting stays `auto`, but for the same sample it must not choose another estimator.
    same = "estimator" not in changed
    return plan_subject(request, subject, estimators()[parent.estimator.name] if same else None, sample)


def _has_more(parent: Plan, child: Plan) -> bool:
    """A guided job is limited by its passes, and seldom reaches its cap on evaluations."""
    was, now = (plan.config.explanation.budget for plan in (parent, child))
    if not (was.passes and now.passes and parent.guide_pricing):
        return child.task.budget > parent.task.budget
    if now.passes < was.passes:
        raise RequestError("budget", f"the parent's budget was {was.passes:g} passes; keep it or raise it")
    return now.passes > was.passes or (now.reserve or 0) > (was.reserve or 0)


def _asks_for_more(parent: Plan, child: Plan, ledger: Ledger) -> bool:
    """Whether the parent ended before its budget, on conditions that do not imply the child's."""
    was, now = parent.task.stop, child.task.stop
    if not was or min(parent.task.budget, child.task.budget) <= distinct_evaluations(parent.task.n, ledger):
        return False
    return not now or (now.tolerance or inf) < (was.tolerance or inf) or now.top_k not in (None, was.top_k)


def _check_same_sample(parent: Plan, child: Plan) -> None:
    drawn = f"the stored sample was drawn by {parent.estimator.name} for {parent.task.aggregator.estimand}"
    remedy = "raise the budget, or submit a new job"
    if child.task.budget < parent.task.budget:
        raise RequestError("budget", f"the parent's budget was {parent.task.budget}; keep it or raise it")
    if (child.estimator.name, child.task.options) != (parent.estimator.name, parent.task.options):
        raise RequestError("estimator", f"{drawn}, and supports no other estimator; {remedy}")
    if child.task.aggregator != parent.task.aggregator and not parent.estimator.shares_draws:
        raise RequestError("estimand", f"{drawn}, and cannot support another estimand; {remedy}")


def _inherit(ledger: Ledger, start: Ledger, rearranged: Callable[[Output], Output] | None) -> None:
    """The payoffs, or with `rearranged` the outputs from which a run computes new ones without the model."""
    for fact in facts.every_fact():
        if fact in ledger and fact.kept_with in ("outputs", None if rearranged else "payoffs"):
            start.once(fact, partial(ledger.__getitem__, fact))
    if rearranged:
        if facts.REPEATS in ledger:
            start.once(facts.REPEATS, lambda: list(map(rearranged, ledger[facts.REPEATS])))
        start.once(
            facts.INHERITED, lambda: {key.hex(): rearranged(one) for key, one in ledger.outputs.items()}
        )
        return
    stored = list(ledger.payoffs)
    for first in range(0, len(stored), _EVALUATIONS_A_LINE):
        keys = stored[first : first + _EVALUATIONS_A_LINE]
        outputs = [ledger.outputs[key] for key in keys] if ledger.outputs else None
        start.add_evaluations(keys, [ledger.payoffs[key] for key in keys], outputs)


def _rearranging(parent: Plan, child: Plan, ledger: Ledger) -> Callable[[Output], Output]:
    """From a stored output to the one that the child's value function needs."""
    old, new = (cast(ConversationSubject, plan.subject).game for plan in (parent, child))
    had, wants, answer = old.valuation, new.valuation, ledger[facts.ANSWER]
    explained = new.reader.explained(answer)
    stored, needed = had.scored(explained), wants.scored(explained)
    # The first scores are the answer's, also where the end of the turn follows it.
    positions = {text: position for position, text in enumerate(stored)} | {explained.text: 0}
    same_part = new.reader.read(answer["text"], plain_answer).get("scored") == answer.get("scored")
    if not (wants.needs <= had.needs and set(needed) <= set(positions) and same_part):
        kept = "generated answers" if Ability.GENERATE in had.needs else "the scores of its own answers"
        cause = f"this needs model output that the parent did not store: it kept {kept}"
        raise RequestError(f"{FIELD}.value_fn", f"{cause}; submit a new job")

    def rearranged(output: Output) -> Output:
        # A guide has the answer's scores even where the value function needs none.
        return (
            output | {"logprobs": [output["logprobs"][positions[text]] for text in needed]}
            if needed
            else output
        )

    return rearranged
