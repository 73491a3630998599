"""The engine's part of a manifest: what determined the result, without any caller's or server's text."""

import platform
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field

from apportion.games.ledger import Ledger
from apportion.report.audit import distinct_evaluations
from apportion.schema.result import AnswerSource, PlanSummary

Digest = Callable[[str], str]
_LIBRARIES = ("apportion", "numpy", "scipy", "sentencex", "icu4py", "regex")


class ModelRecord(BaseModel):
    """Only `kind` and `model_id` are known of a job that ended before its model was loaded."""

    kind: str | None
    model_id: str | None
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    details: dict[str, Any] = {}


class Provenance(BaseModel):
    estimand: str
    estimator: str = Field(description="The one that ran.")
    estimator_version: int | None
    config: dict[str, Any] = Field(description="Resolved. Callers' text is replaced by salted digests.")
    model: ModelRecord
    encoders: dict[str, dict[str, str]]
    libraries: dict[str, str]
    seed: int
    players: int
    evaluations: int
    usage: dict[str, int] = Field(description="Tokens and calls that this job paid for.")
    answer_source: AnswerSource | None
    stand_in: bool | None


def provenance(plan: PlanSummary, ledger: Ledger, digest: Digest) -> Provenance:
    described = dict(ledger.facts.get("model", {}))
    libraries = described.pop("libraries", {})
    identity = {key: described.pop(key, None) for key in ("revision", "dtype", "device")}
    settings, n = plan.config.explanation, len(plan.players)
    return Provenance(
        estimand=settings.estimand,
        estimator=plan.estimator,
        estimator_version=ledger.facts.get("method", {}).get("version"),
        config=_without_free_text(plan.config.model_dump(mode="json"), digest),
        model=ModelRecord(**plan.config.backend.model_dump(), **identity, details=described),
        encoders={
            name.removesuffix(" encoder"): fact
            for name, fact in ledger.facts.items()
            if name.endswith(" encoder")
        },
        libraries=_versions() | libraries,
        seed=settings.seed,
        players=n,
        evaluations=min(distinct_evaluations(n, ledger), len(ledger.payoffs)),
        usage=dict(ledger.usage),
        answer_source=plan.answer_source,
        stand_in=plan.stand_in,
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def _without_free_text(config: dict[str, Any], digest: Digest) -> dict[str, Any]:
    """The settings outside these four hold only names that the plan checked against a list."""

    def hidden(node: Any, key: str = "") -> Any:
        if isinstance(node, dict) and key in ("groups", "extra"):
            return {digest(name): hidden(value) for name, value in node.items()}
        if isinstance(node, dict):
            return {name: hidden(value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [hidden(value) for value in node]
        return digest(node) if isinstance(node, str) and key != "value_fn" else node

    for key in ("spans", "groups", "value_options", "terms"):
        config["explanation"][key] = hidden(config["explanation"][key], key)
    return config
