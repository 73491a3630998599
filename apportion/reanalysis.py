"""A job that starts from an archived ledger. It calls the model only for a larger budget or for curves."""

from typing import Any, cast

from apportion.backends.declarations import Ability
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.estimator import Coalitions, Draws, Task
from apportion.games.ledger import Ledger, unpack
from apportion.games.surrogate.sampling import designed_limit
from apportion.plan import Plan, make_plan
from apportion.schema.config import Explanation
from apportion.schema.parsing import parse
from apportion.subjects.conversation import ConversationSubject

FIELD = "explanation"
# These decide what a coalition's prompt is, or which were drawn.
_FIXED = ("players", "spans", "roles", "language", "absence_policy", "seed", "noise_repeats")
_VALUE_SETTINGS = ("value_fn", "value_options", "terms")
_RESET_WITH = {
    "estimand": ("estimand_options",),
    "estimator": ("estimator_options",),
    "value_fn": ("value_options", "terms", "citations"),
    "terms": ("value_fn", "value_options", "citations"),
    "stop": ("top_k",),
}


def derive(
    parent: Plan, ledger: Ledger, changes: dict[str, Any], catalog: Catalog
) -> tuple[Plan, list[bytes]]:
    """The child's plan and the ledger that it starts from. `changes` is a partial `config.explanation`."""
    try:
        child = _plan(parent, changes, catalog)
        grows = child.task.budget > parent.task.budget
        if not grows:
            _check_same_sample(parent, child)
    except RequestError as error:
        field = error.field.removeprefix(f"config.{FIELD}.")
        raise RequestError(f"{FIELD}.{field}", error.message) from None

    lines: list[bytes] = []
    start = Ledger(sink=lambda new, _: lines.extend(new))
    before, after = parent.config.explanation, child.config.explanation
    if all(getattr(before, key) == getattr(after, key) for key in _VALUE_SETTINGS):
        facts = {
            name: fact
            for name, fact in ledger.facts.items()
            if name not in ("method", "curves", "inherited", "sample")
        }
        keys = list(ledger.payoffs)
        outputs = [ledger.outputs[key] for key in keys] if ledger.outputs else None
        start.add_evaluations(keys, list(ledger.payoffs.values()), outputs)
    else:
        facts = _outputs_to_value_again(parent, child, ledger)
    for name, fact in facts.items():
        start.fact(name, fact.copy)
    if not grows:
        start.fact("sample", lambda: {"closed": True})
        for draws in ledger.rounds:
            start.add_round(draws)
    elif child.estimator.continues:
        start.add_round(Draws(_head_start(ledger, child.task)))
    start.flush()
    return child, lines


def _head_start(ledger: Ledger, task: Task) -> Coalitions:
    """The parent's coalitions, as many as the surrogate takes in. The rest are free if drawn again."""
    return unpack(list(ledger.payoffs)[: min(task.budget, designed_limit(task.n)) - 2], task.n)


def _plan(parent: Plan, changes: dict[str, Any], catalog: Catalog) -> Plan:
    before = parent.config.explanation.model_dump(mode="json")
    for key in _FIXED:
        if changes.get(key, before[key]) != before[key]:
            raise RequestError(key, "the stored coalitions depend on this; submit a new job to change it")
    changed = [key for key, value in changes.items() if before.get(key) != value]
    dropped = {"curves", *(key for change in changed for key in _RESET_WITH.get(change, ()))}
    settings = {key: value for key, value in before.items() if key not in dropped} | changes
    if "budget" not in changes and "estimator" not in changes:
        # `auto` might choose another one for the new settings.
        settings = (
            settings
            | {"estimator": parent.estimator.name, "estimator_options": parent.task.options}
            | changes
        )
    config = parent.config.model_copy(update={"explanation": parse(Explanation, settings)})
    return make_plan(parent.request.model_copy(update={"config": config}), catalog)


def _check_same_sample(parent: Plan, child: Plan) -> None:
    drawn = f"the stored sample was drawn by {parent.estimator.name} for {parent.task.aggregator.estimand}"
    remedy = "raise the budget, or submit a new job"
    if child.task.budget < parent.task.budget:
        raise RequestError("budget", f"the parent's budget was {parent.task.budget}; keep it or raise it")
    if (child.estimator.name, child.task.options) != (parent.estimator.name, parent.task.options):
        raise RequestError("estimator", f"{drawn}, and supports no other estimator; {remedy}")
    if child.task.aggregator != parent.task.aggregator and not parent.estimator.shares_draws:
        raise RequestError("estimand", f"{drawn}, and cannot support another estimand; {remedy}")


def _outputs_to_value_again(parent: Plan, child: Plan, ledger: Ledger) -> dict[str, Any]:
    """The facts from which a run computes new payoffs in place of calling the model."""
    had, wants = (cast(ConversationSubject, plan.subject).game.valuation for plan in (parent, child))
    answer = ledger.facts["answer"]["text"]
    stored, needed = had.scored(answer), wants.scored(answer)
    if not (wants.needs <= had.needs and set(needed) <= set(stored)):
        kept = "generated answers" if Ability.GENERATE in had.needs else "the scores of its own answers"
        cause = f"this needs model output that the parent did not store: it kept {kept}"
        raise RequestError(f"{FIELD}.value_fn", f"{cause}; submit a new job")

    def rearranged(output: dict[str, Any]) -> dict[str, Any]:
        return output | {"logprobs": [output["logprobs"][stored.index(text)] for text in needed]}

    facts = {name: ledger.facts[name] for name in ("model", "answer")}
    if "repeats" in ledger.facts:
        facts["repeats"] = list(map(rearranged, ledger.facts["repeats"]))
    return facts | {"inherited": {key.hex(): rearranged(output) for key, output in ledger.outputs.items()}}
