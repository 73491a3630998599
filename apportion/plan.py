"""Checks a request and works out what it will do and cost, with no model call."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from apportion.backends.declarations import Declaration
from apportion.budgets import (
    Pricing,
    allot,
    can_freeze,
    may_be_guided,
    most_evaluations,
    resolved_budget,
    zoom_budget,
)
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.aggregators import OwenAggregator, estimand_options, make_aggregator
from apportion.games.estimator import Estimator, Stop, Task
from apportion.games.guided.conclusion import enough_alone
from apportion.games.registry import resolve
from apportion.readers.log import read_log
from apportion.report.curves import curve_evaluations
from apportion.report.groups import theme_members
from apportion.schema.config import Config, Explanation
from apportion.schema.request import Request
from apportion.schema.result import Label, PlanSummary
from apportion.schema.settings import settings_of
from apportion.subjects.base import Cost, Stored, Subject, model_for
from apportion.subjects.classifier import ClassifierSubject
from apportion.subjects.conversation import ConversationSubject
from apportion.subjects.rows import RowsSubject
from apportion.subjects.table import TableSubject

FIELD = "config.explanation"
DEFAULT_TOP_K = 3
MOST_THEME_MEMBERS = 100_000
NO_UNIONS = "No two players share a document, so their Owen values are their Shapley values."
GUIDED_FILLERS = (
    "With text in place of absent players, a guided job's intervals tend to be too narrow. "
    'A budget of {"per_player": 4} needs no guide.'
)


@dataclass(frozen=True)
class Plan:
    request: Request
    config: Config
    """With every default filled in."""
    subject: Subject
    estimator: Estimator
    task: Task
    evaluations: int
    """At most, with those for curves."""
    cost: Cost
    stored: PlanSummary | None = None
    """The summary with which the job was accepted, if that was earlier."""
    zoom: "Plan | None" = None
    """For a new job, the dearest second game that it may come to."""

    @property
    def declaration(self) -> Declaration:
        return self.subject.declaration

    @property
    def guide_pricing(self) -> Pricing | None:
        """Set if a guide plays."""
        guided = self.estimator.guided and self.task.budget < enough_alone(self.task.n)
        return self.subject.pricing if guided else None

    @property
    def guide_evaluations(self) -> int:
        if not (pricing := self.guide_pricing):
            return 0
        budget = self.config.explanation.budget
        frozen = bool(self.declaration.guide_model) and can_freeze(budget, self.task.n, pricing)
        return allot(budget, self.task.n, pricing, frozen)["guide_evaluations"]

    @property
    def notes(self) -> list[str]:
        notes = [*self.subject.notes, *filter(None, [self.estimator.caveat])]
        if self.task.aggregator == OwenAggregator():
            notes.append(NO_UNIONS)
        if self.estimator.guided and self.config.explanation.absence_policy != "delete":
            notes.append(GUIDED_FILLERS)
        return notes

    def summary(self) -> PlanSummary:
        zoom, cost = self.zoom, self.cost + self.zoom.cost if self.zoom else self.cost
        zoom_evaluations, zoom_guide = (zoom.evaluations, zoom.guide_evaluations) if zoom else (0, 0)
        return self.stored or PlanSummary(
            players=self.subject.labels,
            fixed=list(self.subject.fixed),
            config=self.config,
            estimator=self.estimator.name,
            estimator_version=self.estimator.version,
            evaluations=self.evaluations + zoom_evaluations,
            zoom_evaluations=zoom_evaluations,
            curve_evaluations=self.evaluations - self.task.budget,
            guide_evaluations=self.guide_evaluations + zoom_guide,
            noise_repeats=self.config.explanation.noise_repeats or 0,
            model_calls=cost.model_calls,
            estimated_tokens=cost.all_tokens,
            answer_source=self.subject.answer_source,
            stand_in=self.subject.stand_in,
            notes=self.notes,
            rules=self.subject.rules,
            fingerprint=self.subject.fingerprint,
        )


def make_plan(request: Request, catalog: Catalog) -> Plan:
    """Raises `RequestError` for anything that can be known to fail beforehand."""
    return plan_subject(request, make_subject(request, catalog))


def make_subject(request: Request, catalog: Catalog, stored: Stored | None = None) -> Subject:
    subject: Subject
    if request.snapshot.payoffs is not None:
        subject = TableSubject(request, catalog)
    elif request.snapshot.features is not None:
        subject = RowsSubject(request, catalog)
    else:
        subject = _of_log(request, catalog, stored)
    if stored:
        subject.rules, subject.notes, subject.stored = stored.rules, stored.notes, stored
    return subject


def _of_log(request: Request, catalog: Catalog, stored: Stored | None) -> ConversationSubject:
    log = (stored and stored.log) or read_log(request.snapshot)
    model = model_for(request, catalog, "conversation", log)
    if head := model.head:
        return ClassifierSubject(request, catalog, stored, log, model, head)
    return ConversationSubject(request, catalog, stored, log)


def _guidable(subject: Subject) -> Pricing | None:
    """A classifier has no guide: a label shares no words with its text, and an encoder's keys do not keep."""
    wanted = may_be_guided(subject.config.explanation, subject.prompt_tokens)
    return subject.pricing if wanted and not isinstance(subject, ClassifierSubject) else None


def plan_subject(
    request: Request,
    subject: Subject,
    pinned: Estimator | None = None,
    sample: int | None = None,
    stored: PlanSummary | None = None,
) -> Plan:
    """`pinned` and `sample` are what an earlier plan made of the estimator and the budget. They win."""
    asked, n = subject.config.explanation, len(subject.labels)
    limit = subject.catalog.limits.evaluations
    guidable = _guidable(subject)
    budget = resolved_budget(asked, n, limit, guidable)
    sample = sample or most_evaluations(
        budget, n, limit, subject.pricing if budget.passes else None, bool(guidable)
    )
    try:
        task = replace(
            _task(asked, subject.labels, sample), favours_small=isinstance(subject, ClassifierSubject)
        )
        if guidable:
            task = replace(task, prices=guidable.prices, passes=budget.passes, reserve=budget.reserve or 0.0)
        estimator, task = resolve(asked.estimator, task, pinned)
    except RequestError as error:
        raise RequestError(f"{FIELD}.{error.field}", error.message) from None
    resolved = {
        "budget": budget,
        "top_k": task.top_k,
        "estimand_options": estimand_options(task.aggregator),
        "estimator_options": task.options if estimator.name == asked.estimator else asked.estimator_options,
    }
    config = subject.config.model_copy(update={"explanation": asked.model_copy(update=resolved)})
    evaluations = min(task.budget + (curve_evaluations(n) if asked.curves else 0), 2**n)
    if not stored and sum(map(len, asked.groups.values())) > MOST_THEME_MEMBERS:
        cause = f"the themes list more than {MOST_THEME_MEMBERS} players in all"
        raise RequestError(f"{FIELD}.groups", f"{cause}; use fewer themes, and list each player once")
    theme_members(asked.groups, subject.labels)
    # A guided job's coalitions are short, so its passes say more about its tokens than their number does.
    passes = budget.passes + task.reserve if estimator.guided and budget.passes else None
    cost = subject.cost(evaluations, passes and passes + (evaluations - task.budget) / 2)
    plan = Plan(request, config, subject, estimator, task, evaluations, cost, stored)
    return replace(plan, zoom=_dearest_zoom(plan)) if asked.zoom and not stored else plan


def plan_zoom(
    plan: Plan, parts: Mapping[int, list[Label]], pinned: Estimator | None = None, sample: int | None = None
) -> Plan:
    """The second game, in which these players' parts play. `auto` chooses how."""
    first, defaults = cast(ConversationSubject, plan.subject), Explanation()
    settings = plan.config.explanation
    reset = [key for key, setting in settings_of(Explanation).items() if not setting.zoomed]
    again = settings.model_copy(update={key: getattr(defaults, key) for key in reset})
    config = plan.config.model_copy(update={"explanation": again.model_copy(update={"citations": False})})
    request = plan.request.model_copy(update={"config": config})
    subject = make_subject(request, first.catalog, first.with_parts(parts))
    asked, n = subject.config.explanation, len(subject.labels)
    guidable = _guidable(subject)
    usual = resolved_budget(asked, n, first.catalog.limits.evaluations, guidable)
    budget = zoom_budget(usual, n, settings.budget, plan.task.budget, first.pricing)
    subject.config = config.model_copy(update={"explanation": asked.model_copy(update={"budget": budget})})
    return plan_subject(request, subject, pinned, sample)


def _dearest_zoom(plan: Plan) -> Plan:
    settings, n = plan.config.explanation, plan.task.n
    if (players := settings.zoomable(n))[-1] >= n:
        raise RequestError(f"{FIELD}.zoom", f"there are only {n} players; use indices from 0 to {n - 1}")
    parts = cast(ConversationSubject, plan.subject).parts(players)
    if not parts:
        remedy = 'no player can be divided further; set `players` to "sentences" or larger'
        raise RequestError(f"{FIELD}.zoom", remedy)
    most_divided = sorted(parts.items(), key=lambda one: -len(one[1]))[: settings.zoom_count]
    return plan_zoom(plan, dict(most_divided))


def _task(asked: Explanation, labels: list[Label], budget: int) -> Task:
    n = len(labels)
    stop = Stop(asked.stop.tolerance, asked.stop.top_k) if asked.stop else None
    for field, k in (("top_k", asked.top_k), ("stop.top_k", stop and stop.top_k)):
        if k and k > n:
            raise RequestError(field, f"there are only {n} players; use a smaller number")
    top_k = asked.top_k or (stop and stop.top_k) or min(DEFAULT_TOP_K, n)
    aggregator = make_aggregator(asked.estimand, asked.estimand_options, [label.document for label in labels])
    return Task(n, budget, aggregator, asked.estimator_options, asked.interactions, top_k, stop)
