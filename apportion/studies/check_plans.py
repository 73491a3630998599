"""The ordinary job that makes one check of a cut."""

from collections.abc import Mapping
from typing import Any

from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.estimators.ablation import ABLATION, spell_steps
from apportion.plan import Plan, make_plan
from apportion.schema.config import Config, Explanation
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import PlanSummary
from apportion.schema.settings import settings_of
from apportion.studies.cut import Check

Json = dict[str, Any]


def plan_check(
    body: Mapping[str, Any], member: PlanSummary, check: Check, catalog: Catalog
) -> tuple[Json, Plan]:
    """Its body and plan, from those of the member that it scores. Raises `RequestError`."""
    body = {**body, "config": _config(member.config, check)}
    plan = make_plan(parse(Request, body), catalog)
    # The steps name players by their places.
    if plan.subject.labels != member.players:
        raise RequestError("snapshot", "other limits or another release now divide it into other players")
    return body, plan


def _config(resolved: Config, check: Check) -> Json:
    """With the member's players and payoff. A cut leaves no filler behind, whatever the members did."""
    dropped = {key for key, one in settings_of(Explanation).items() if one.reanalysis == "free"}
    same = resolved.model_dump(mode="json", exclude={"explanation": dropped - {"archive", "citations"}})
    same["explanation"] |= {
        "estimator": ABLATION.name,
        "estimator_options": {"steps": spell_steps(check.steps), "cumulative": check.cumulative},
        "budget": {"evaluations": len(check.steps) + 2},
        "absence_policy": "delete",
        "replacement": None,
        "share_opening": len(check.steps) == 1 and bool(resolved.explanation.players),
        "noise_repeats": None if resolved.explanation.noise_repeats is None else 0,
    }
    return same
