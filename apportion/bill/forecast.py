"""A job's likely tokens, price and time, from its plan and from what earlier jobs have shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion import facts
from apportion.backends.declarations import RemoteModel
from apportion.bill.games import Game, games_of
from apportion.bill.rates import Rates
from apportion.bill.tariff import Spend, spend_of
from apportion.bill.workload import Workload, workload_of
from apportion.games.ledger import Ledger
from apportion.plan import Plan
from apportion.schema.result import PlanSummary
from apportion.subjects.conversation import ConversationSubject

Known = Mapping[str, Rates]
_UNMEASURED = Rates()


@dataclass(frozen=True)
class Forecast:
    workload: Workload
    spend: Spend
    priced: bool
    """Whether `spend` holds the whole price."""
    seconds: float | None
    instructive: bool
    """Whether the job will do about this work, so that its usage and time correct the rates."""

    @property
    def price(self) -> float | None:
        return self.spend.price if self.priced else None

    @property
    def for_a_prompt(self) -> Spend:
        return self.spend * (1 / max(sum(one.prompts for one in self.workload.calls), 1))

    def shown_in(self, summary: PlanSummary) -> PlanSummary:
        summary.estimated_price = rounded(self.price)
        summary.estimated_seconds = rounded(self.seconds)
        return summary


def rounded(estimate: float | None) -> float | None:
    return None if estimate is None else float(f"{estimate:.3g}")


def forecast(plan: Plan, known: Known, start: Ledger | None = None) -> Forecast:
    """`start` is the ledger that a reanalysis inherits."""
    repeats = 0 if start and facts.REPEATS in start else plan.config.explanation.noise_repeats or 0
    return forecast_games(games_of(plan, start), known, repeats, inherits=start is not None)


def forecast_games(games: Sequence[Game], known: Known, repeats: int = 0, inherits: bool = False) -> Forecast:
    plan = games[0].plan
    workload = workload_of(games, repeats, inherits or plan.subject.answer_source != "generated")
    judge = plan.subject.judge if isinstance(plan.subject, ConversationSubject) else None
    models = [plan.declaration, judge] if judge else [plan.declaration]
    usages = [known.get(one.rates, _UNMEASURED).usage(one) for one in workload.calls]
    spend = sum((spend_of(usage, one.prices) for usage, one in zip(usages, models, strict=True)), Spend())
    # A server without prices may still send a bill.
    unknown = any(isinstance(one, RemoteModel) and not one.prices for one in models)
    return Forecast(
        workload,
        spend,
        priced=any(one.prices for one in models) and not unknown,
        seconds=known.get(plan.declaration.name, _UNMEASURED).duration(workload, usages[0]),
        instructive=not (inherits or plan.task.stop),
    )


def corrected(known: Known, workload: Workload, usage: Mapping[str, int], seconds: float) -> dict[str, Rates]:
    """The rates of a job's models, once it has succeeded with this usage in this time."""
    new = {one.rates: known.get(one.rates, _UNMEASURED).after_usage(one, usage) for one in workload.calls}
    own = workload.calls[0].rates
    return new | {own: new[own].after_seconds(workload, usage, seconds)}
