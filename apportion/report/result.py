"""A job's result, from its plan and its ledger alone. A run builds it here, and `verify` builds it again."""

from statistics import stdev

from apportion import facts
from apportion.answers.explained import Explained, as_compared
from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import CONFIDENCE, Estimate
from apportion.games.ledger import Ledger
from apportion.method import full_prompt_payoffs, recorded_method
from apportion.report.audit import audit, audit_notes, distinct_evaluations
from apportion.report.citations import answer_notes, citations
from apportion.report.curves import recorded_curves
from apportion.report.groups import theme_members, totals
from apportion.report.normalizers import normalize
from apportion.report.numbers import as_list
from apportion.report.zoom import zooms
from apportion.schema.result import GuideUse, Interaction, PlanSummary, Reproduction, Result

_HEDGING = 0.3


def build_result(plan: PlanSummary, ledger: Ledger, estimate: Estimate) -> Result:
    """Reads no snapshot, model or splitter: whatever they decide must be in the plan or in a fact."""
    settings = plan.config.explanation
    estimator, task = recorded_method(ledger)
    base_value, grand_value = (ledger.payoffs[key] for key in anchor_keys(task.n))
    evidence = recorded_evidence(task.n, ledger.rounds, ledger.payoffs)
    checks = audit(estimator, task, evidence, estimate).model_copy(
        update={
            "refusals": sum("refusal" in output for output in ledger.outputs.values()),
            "reproduction": _reproduction(task.n, ledger),
            "curves": recorded_curves(task.n, ledger) if settings.curves else None,
            "guide": _guide_use(task.n, ledger),
        }
    )
    notes = [*plan.notes, *answer_notes(ledger), *audit_notes(checks)]
    if facts.CLOSED_SAMPLE in ledger and task.stop and estimate.stopped_by == "budget":
        notes.append("The parent job's sample does not meet `stop`. Raise the budget to draw more.")
    if (target := ledger.get(facts.TARGET)) and target["note"]:
        notes.append(target["note"])
    notes += _judge_notes(settings.value_fn, ledger)
    pairs = estimate.interactions
    return Result(
        values=estimate.values.tolist(),
        labels=plan.players,
        fixed=plan.fixed,
        intervals=as_list(estimate.intervals),
        standard_errors=as_list(estimate.standard_errors),
        confidence=None if estimate.intervals is None else CONFIDENCE,
        top_k=task.top_k,
        top_k_probability=as_list(estimate.top_k_probability),
        estimand=task.aggregator.estimand,
        estimator=estimator.name,
        value_fn=settings.value_fn,
        base_value=base_value,
        grand_value=grand_value,
        evaluations=distinct_evaluations(task.n, ledger),
        stopped_by=estimate.stopped_by,
        answer=ledger[facts.ANSWER]["text"] if facts.ANSWER in ledger else None,
        answer_source=plan.answer_source,
        stand_in=plan.stand_in,
        audit=checks,
        groups=totals(estimate.values, plan.players, theme_members(settings.groups, plan.players)),
        normalized=normalize(estimate.values, settings.normalizer, settings.normalizer_power),
        interactions=None if pairs is None else [Interaction(**vars(pair)) for pair in pairs],
        citations=citations(plan, ledger, estimate) if settings.citations else None,
        zoom=zooms(ledger) if settings.zoom else None,
        notes=notes,
    )


def _judge_notes(value_fn: str | None, ledger: Ledger) -> list[str]:
    if value_fn == "judge" and all(abs(yes - 0.5) < _HEDGING for yes in ledger.payoffs.values()):
        return ["The judge was sure about no reply, so the values may be its noise. Name a stronger `judge`."]
    if any(facts.UNDECIDED in game for game in (ledger, *ledger.parts.values())):
        return ["The judge answered neither yes nor no about some replies. Each counts as 0.5."]
    return []


def _guide_use(n: int, ledger: Ledger) -> GuideUse | None:
    if (part := ledger.parts.get(facts.GUIDE_PART)) is None:
        return None
    return GuideUse(kind=part[facts.GUIDE]["kind"], evaluations=distinct_evaluations(n, part))


def _reproduction(n: int, ledger: Ledger) -> Reproduction | None:
    text = ledger.outputs.get(anchor_keys(n)[1], {}).get("text")
    if text is None:
        return None
    payoffs, answer = full_prompt_payoffs(n, ledger), ledger[facts.ANSWER]
    return Reproduction(
        answer=text,
        reproduces=as_compared(text, answer).split() == Explained(answer).text.split(),
        payoff=payoffs[0],
        repeats=len(payoffs) - 1,
        noise_floor=stdev(payoffs) if len(payoffs) > 1 else None,
    )
