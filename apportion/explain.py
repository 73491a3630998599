"""Request in, result out."""

from typing import Any

from apportion import facts
from apportion.backends.loading import exclusive
from apportion.catalog import Catalog
from apportion.games.driver import anchor_keys, collect, revalue
from apportion.games.estimator import CONFIDENCE
from apportion.games.ledger import Ledger
from apportion.method import conclude, record_method
from apportion.plan import Plan, make_plan
from apportion.report.audit import audit, audit_notes, distinct_evaluations
from apportion.report.citations import cite
from apportion.report.curves import measure_curves
from apportion.report.groups import totals
from apportion.report.normalizers import normalize
from apportion.report.numbers import as_list
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import Interaction, Result


def explain(request: dict[str, Any], catalog: Catalog | None = None) -> Result:
    """Run one job in this process. Models stay loaded for the next call.

    `catalog` declares the models that the request may pick. Raises `RequestError` for a request that
    cannot run, and `BackendError` when the model fails.
    """
    return run(make_plan(parse(Request, request), catalog or Catalog()), Ledger())


def run(plan: Plan, ledger: Ledger) -> Result:
    """Carry out a plan, going on from whatever the ledger already holds."""
    settings, task = plan.config.explanation, plan.task
    with exclusive(plan.declaration):
        record_method(plan.estimator, task, ledger)
        evaluator = plan.subject.open(ledger)
        if facts.CLOSED_SAMPLE in ledger:
            evidence = revalue(task.n, evaluator.play, ledger)
        else:
            evidence = collect(plan.estimator, task, settings.seed, evaluator.play, ledger)
        findings = evaluator.findings()
        estimate = conclude(ledger)
        curves = (
            measure_curves(estimate.values, settings.seed, evaluator.play, ledger)
            if settings.curves
            else None
        )
    ledger.flush()

    base_value, grand_value = (ledger.payoffs[key] for key in anchor_keys(task.n))
    checks = audit(plan.estimator, task, evidence, estimate).model_copy(
        update={"refusals": findings.refusals, "reproduction": findings.reproduction, "curves": curves}
    )
    pairs, sentences = estimate.interactions, findings.sentences
    return Result(
        values=estimate.values.tolist(),
        labels=plan.subject.labels,
        intervals=as_list(estimate.intervals),
        standard_errors=as_list(estimate.standard_errors),
        confidence=None if estimate.intervals is None else CONFIDENCE,
        top_k=task.top_k,
        top_k_probability=as_list(estimate.top_k_probability),
        estimand=task.aggregator.estimand,
        estimator=plan.estimator.name,
        value_fn=settings.value_fn,
        base_value=base_value,
        grand_value=grand_value,
        evaluations=distinct_evaluations(task.n, ledger),
        stopped_by=estimate.stopped_by,
        answer=findings.answer,
        answer_source=plan.subject.answer_source,
        stand_in=plan.subject.stand_in,
        audit=checks,
        groups=totals(estimate.values, plan.subject.labels, plan.themes),
        normalized=normalize(estimate.values, settings.normalizer, settings.normalizer_power),
        interactions=None if pairs is None else [Interaction(**vars(pair)) for pair in pairs],
        citations=None
        if sentences is None
        else [cite(one, plan.estimator, task, ledger) for one in sentences],
        notes=[*plan.notes, *findings.notes, *audit_notes(checks)],
    )
