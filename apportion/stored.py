"""A stored job's plan, made again. What was stored wins over whatever this release would choose."""

import json
from typing import Any

from apportion.catalog import Catalog
from apportion.errors import NotInstalled, RequestError
from apportion.games.registry import find
from apportion.plan import FIELD, GUIDED_FILLERS, NO_UNIONS, Plan, make_subject, plan_subject
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.readers.log import Log, read_log
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from apportion.schema.result import FIRST_RULES, RULES, TEMPLATE_RULES, PlanSummary
from apportion.schema.snapshot import Snapshot
from apportion.subjects.base import Stored

Json = dict[str, Any]
_FIRST_GAME_KEYS = ("features", "background", "players", "payoffs")


def restore_plan(snapshot: Json, summary: PlanSummary, catalog: Catalog) -> Plan:
    """From the snapshot as it was posted, and the plan with which it was accepted.

    Raises `RequestError` where this installation would give a stored payoff another meaning.
    """
    if summary.rules > RULES:
        raise RequestError("snapshot", "a later release stored this job; upgrade Apportion")
    try:
        estimator = find(summary.estimator, summary.estimator_version)
    except NotInstalled as error:
        raise RequestError(f"{FIELD}.estimator", f"{error}; install it, or submit the job again") from None
    parsed, log = read_stored(snapshot, summary.rules)
    # A reanalysis inherits the notes on the subject, not those on the method.
    notes = [note for note in summary.notes if note not in (estimator.caveat, NO_UNIONS, GUIDED_FILLERS)]
    stored = Stored(summary.rules, summary.players, summary.fixed, notes, log)
    request = Request.model_construct(snapshot=parsed, config=summary.config)
    subject = make_subject(request, catalog, stored)
    if summary.fingerprint and summary.fingerprint != subject.fingerprint:
        cause = "this release would give the job's players other prompts than the one that accepted it"
        raise RequestError("snapshot", f"{cause}; submit it as a new job")
    return plan_subject(request, subject, estimator, summary.sample_evaluations, summary)


def read_stored(snapshot: Json, rules: int) -> tuple[Snapshot, Log | None]:
    """A stored snapshot, and its log if it is one."""
    if rules == FIRST_RULES:
        return _read_as_first_release(snapshot)
    parsed = parse(Request, {"snapshot": snapshot}).snapshot
    return parsed, None if parsed.features is not None or parsed.payoffs is not None else read_log(
        parsed, before_media=rules < TEMPLATE_RULES
    )


def _read_as_first_release(snapshot: Json) -> tuple[Snapshot, Log | None]:
    """Frozen: 0.1.0 validated these snapshots, and ignored every key that is not read here."""
    if snapshot.get("messages") is None and snapshot.get("turns") is None:
        return Snapshot.model_validate({key: snapshot.get(key) for key in _FIRST_GAME_KEYS}), None
    messages = [_message(logged, index) for index, logged in enumerate(snapshot.get("messages") or ())]
    for turn in snapshot.get("turns") or ():
        messages += [Message(one["role"].lower(), one["text"]) for one in turn["messages"]]
    answer = messages.pop() if messages[-1].role == "assistant" else None
    tools = json.dumps(snapshot["tools"], ensure_ascii=False) if snapshot.get("tools") else None
    return Snapshot(), Log(Conversation(tuple(messages), tools), answer, snapshot.get("model"))


def _message(logged: Json, index: int) -> Message:
    content = logged.get("content")
    parts = [{"text": content}] if isinstance(content, str) else content or []
    texts = [part["refusal" if part.get("type") == "refusal" else "text"] for part in parts]
    calls = []
    for position, call in enumerate(logged.get("tool_calls") or ()):
        arguments = call["function"].get("arguments", "{}")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        calls.append(ToolCall(call.get("id") or f"call_{index}_{position}", call["function"]["name"], text))
    text = "\n".join([*texts, *filter(None, [logged.get("refusal")])])
    return Message(logged["role"], text, logged.get("name"), tuple(calls), logged.get("tool_call_id"))
