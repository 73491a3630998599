"""Request in, result out."""

from typing import Any

from apportion.backends.loading import exclusive
from apportion.backends.reuse import openings_recur
from apportion.catalog import Catalog
from apportion.games.ledger import Ledger
from apportion.method import conclude, record_method
from apportion.plan import Plan, make_plan
from apportion.playing import play
from apportion.report.curves import measure_curves
from apportion.report.result import build_result
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import Result
from apportion.sharing import game_of
from apportion.subjects.base import Evaluator
from apportion.zoom import record_zoom, second_game


def explain(request: dict[str, Any], catalog: Catalog | None = None) -> Result:
    """Run one job in this process. Models stay loaded for the next call.

    `catalog` declares the models that the request may pick. Raises `RequestError` for a request that
    cannot run, and `BackendError` when the model fails.
    """
    return run(make_plan(parse(Request, request), catalog or Catalog()), Ledger())


def run(plan: Plan, ledger: Ledger) -> Result:
    """Carry out a plan, going on from whatever the ledger already holds."""
    settings = plan.config.explanation
    with exclusive(plan.declaration), openings_recur(settings.share_opening):
        evaluator = _played(plan, ledger)
        estimate = conclude(ledger)
        if settings.curves:
            measure_curves(estimate.values, settings.seed, game_of(plan, evaluator), ledger)
        if settings.zoom:
            record_zoom(plan, estimate.values, ledger)
        if second := second_game(plan, ledger):
            _played(*second).ledger.flush()
    ledger.flush()
    return build_result(plan.summary(), ledger, estimate)


def _played(plan: Plan, ledger: Ledger) -> Evaluator[Any]:
    record_method(plan.estimator, plan.task, ledger)
    evaluator = plan.subject.open(ledger)
    play(plan, evaluator)
    evaluator.finish()
    return evaluator
