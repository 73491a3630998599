"""Turns each conversation of a study into an ordinary job, with as much budget as the study needs of it."""

import random
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from statistics import median_low
from typing import Any

from pydantic import BaseModel, Field

from apportion.budgets import DEFAULT_PER_PLAYER, can_freeze
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.plan import Plan, make_plan, make_subject, plan_subject
from apportion.prompts.partitions import divide
from apportion.prompts.players import labels_of
from apportion.schema.config import Budget, Config
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import Label
from apportion.schema.study import StudySettings
from apportion.studies.means import block_of
from apportion.studies.reading import Entry
from apportion.studies.recurrence import key_of, places_of
from apportion.studies.scanner import at
from apportion.subjects.base import Subject
from apportion.subjects.conversation import ConversationSubject

Json = dict[str, Any]
_SURVEYED = 100
# Evaluations for a recurring player, over all of its conversations.
_PER_RECURRING_PLAYER = 80
# Below this a fit's bias would outweigh the error of a mean, so members walk random orders, which have none.
_FITTED_PER_PLAYER, _WALKED_PER_PLAYER = 4, 2
_WALKS = {"estimator": "antithetic", "budget": {"per_player": _WALKED_PER_PLAYER}}
_LEAST_SHARE_OF_PASSES = 0.6
_MOST_APART = 1000
_SEED_STRIDE, _SEEDS = 1_000_003, 2**53


class Design(BaseModel):
    """What all members of a study need to know of the others. It holds no text."""

    conversations: int
    reach: int = Field(
        description="About how many conversations a recurring player stands in. 1 if none recurs."
    )
    value_fn: str | None
    recurring: set[str] = Field(description="The keys of the players that recur most.")


def design_study(entries: Iterable[Entry], config: Config, catalog: Catalog) -> Design:
    """From a random sample of the conversations."""
    sample: list[Entry] = []
    count, draw = 0, random.Random(0)
    for count, entry in enumerate(entries, 1):
        if count <= _SURVEYED:
            sample.append(entry)
        elif (slot := draw.randrange(count)) < _SURVEYED:
            sample[slot] = entry
    players, value_fns = list[list[str]](), Counter[str | None]()
    for entry in sample:
        # Planning the members refuses the first entry at fault.
        with suppress(RequestError):
            subject = make_subject(_with_config(parse(Request, entry.body), config), catalog)
            players.append(list(places_of(_sentences(subject) if _chose_players(config) else subject.labels)))
            value_fns[subject.config.explanation.value_fn] += 1
    counts = Counter(chain.from_iterable(players))
    seen = median_low([_recurrence(keys, counts) for keys in players] or [1])
    return Design(
        conversations=count,
        reach=round(1 + (seen - 1) * (count - 1) / max(len(sample) - 1, 1)),
        value_fn=max(value_fns, key=value_fns.__getitem__, default=None),
        recurring={key for key, seen in counts.most_common(_MOST_APART) if seen > 1},
    )


def plan_member(entry: Entry, settings: StudySettings, design: Design, catalog: Catalog) -> tuple[Json, Plan]:
    """A job's body and its plan. Raises `RequestError` with the entry's place."""
    with at(entry.place):
        own = parse(Request, entry.body)
        metadata = settings.metadata | own.metadata
        request = _with_config(own, settings.config).model_copy(update={"metadata": metadata})
        if settings.metadata:
            parse(StudySettings, {"metadata": metadata})
        plan = make_plan(request, catalog)
        if design.recurring and (division := _division(plan, design)):
            plan = make_plan(_changed(plan.request, division), catalog)
        spending = _spending(plan, design)
        spending = spending | _drawing(plan, design, entry.index, walks=spending == _WALKS)
        # The subject is the dear part of a plan, and these settings leave it as it is.
        plan.subject.config = _changed(_with_config(request, plan.subject.config), spending).config
        plan = plan_subject(_changed(plan.request, spending), plan.subject)
        if (value_fn := plan.config.explanation.value_fn) != design.value_fn:
            cause = f"this would be valued by {value_fn}, and most of the others by {design.value_fn}"
            raise RequestError("config.backend", f"{cause}; choose one model for the study")
    config = plan.request.config.model_dump(mode="json", exclude_defaults=True)
    return {"snapshot": entry.body["snapshot"], "config": config, "metadata": metadata}, plan


def _recurrence(keys: list[str], counts: Counter[str]) -> int:
    """How widely the most frequent quarter of a conversation's recurring players recur."""
    seen = sorted((counts[key] for key in keys if counts[key] > 1), reverse=True)
    return seen[len(seen) // 4] if seen else 1


def _division(plan: Plan, design: Design) -> Json:
    """A recurring sentence stays one player, where a job alone would get words or longer passages."""
    if not _chose_players(plan.request.config):
        return {}
    players = plan.config.explanation.players
    if players == "passages":
        apart = (one.text for one in _sentences(plan.subject) if key_of(one) in design.recurring)
        return {"keep_apart": list(dict.fromkeys(apart))}
    return {"players": "passages"} if players == "tokens" and design.reach > 1 else {}


def _spending(plan: Plan, design: Design) -> Json:
    asked, usual = plan.request.config.explanation, plan.config.explanation.budget
    n, pricing = plan.task.n, plan.subject.pricing
    per_player = _PER_RECURRING_PLAYER / design.reach
    own_way = asked.budget != Budget() or asked.estimator != "auto" or asked.stop or asked.interactions
    if own_way or not pricing or per_player >= DEFAULT_PER_PLAYER:
        return {}
    walks = per_player < _FITTED_PER_PLAYER and asked.estimand == "shapley"
    if usual.passes:
        share = max(per_player / DEFAULT_PER_PLAYER, _LEAST_SHARE_OF_PASSES)
        less = Budget(passes=round(share * usual.passes, 1), reserve=usual.reserve)
        if not walks or _WALKED_PER_PLAYER * n * pricing.prices.typical > usual.passes:
            return {"budget": less.model_dump()} if can_freeze(less, n, pricing) else {}
    per_player = _WALKED_PER_PLAYER if walks else round(max(per_player, _FITTED_PER_PLAYER), 1)
    if not usual.passes and per_player * n >= plan.task.budget:
        return {}
    return _WALKS if walks else {"budget": {"per_player": per_player}}


def _drawing(plan: Plan, design: Design, member: int, walks: bool) -> Json:
    """Members draw their own coalitions, so that their errors cancel, unless sharing them saves work."""
    opening = [one for one in plan.subject.labels if one.role in (None, "system", "developer")]
    recurs = plan.subject.pricing and opening and all(key_of(one) in design.recurring for one in opening)
    block = block_of(member) if walks and recurs else range(member, member + 1)
    seed = (plan.request.config.explanation.seed * _SEED_STRIDE + block.start) % _SEEDS
    return {"seed": seed, "share_opening": bool(recurs and (len(block) > 1 or plan.estimator.guided))}


def _chose_players(config: Config) -> bool:
    """Whether the engine does, and not the caller."""
    return not (config.explanation.players or config.explanation.spans)


def _sentences(subject: Subject) -> list[Label]:
    """As a prompt of middling length is divided by default."""
    settings = subject.config.explanation
    if not isinstance(subject, ConversationSubject) or settings.players not in ("tokens", "passages"):
        return subject.labels
    asked = settings.model_copy(update={"players": "sentences"})
    most = subject.catalog.limits.prompt_characters
    return labels_of(subject.game.prompt, divide(subject.game.prompt, asked, most, most).players)


def _with_config(request: Request, config: Config) -> Request:
    return request.model_copy(update={"config": config})


def _changed(request: Request, explanation: Json) -> Request:
    config = request.config.model_dump()
    config["explanation"] |= explanation
    return _with_config(request, Config.model_validate(config))
