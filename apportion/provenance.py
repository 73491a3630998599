"""The engine's part of a manifest: what determined the result, without any caller's or server's text."""

import platform
from functools import cache
from importlib.metadata import distributions
from itertools import islice
from typing import Any

from pydantic import BaseModel, Field

from apportion import facts
from apportion.games.ledger import Ledger
from apportion.games.registry import versions
from apportion.report.audit import distinct_evaluations
from apportion.schema.config import Backend
from apportion.schema.result import AnswerSource, PlanSummary
from apportion.schema.settings import Digest, without_free_text

_LIBRARIES = ("apportion", "numpy", "scipy", "sentencex", "icu4py", "regex", "pyromark", "pillow", "av")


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
    guide: ModelRecord | None = Field(None, description="A declared local model that guided a server's job.")
    judge: ModelRecord | None = None
    encoders: dict[str, dict[str, str]]
    libraries: dict[str, str]
    seed: int
    players: int
    evaluations: int
    usage: dict[str, int] = Field(description="Tokens and calls that this job paid for.")
    answer_source: AnswerSource | None
    stand_in: bool | None


def provenance(plan: PlanSummary, ledger: Ledger, digest: Digest) -> Provenance:
    settings, n = plan.config.explanation, len(plan.players)
    backend = signed_backend(plan.config.backend, digest)
    model = (ledger.get(facts.MODEL) or {}) | backend
    # Only the second game of a zoom may have been guided.
    guide = ledger.get(facts.GUIDE_MODEL) or ledger.parts.get(facts.ZOOM_PART, ledger).get(facts.GUIDE_MODEL)
    judge = ledger.get(facts.JUDGE)
    used = [one for one in (guide, judge, model) if one]
    libraries = {name: release for one in used for name, release in one.get("libraries", {}).items()}
    config = without_free_text(plan.config, digest) | {"backend": backend}
    config["explanation"]["estimator_options"] = _signed_options(settings.estimator_options, digest)
    return Provenance(
        estimand=settings.estimand,
        estimator=plan.estimator,
        estimator_version=ledger[facts.METHOD]["version"] if facts.METHOD in ledger else None,
        config=config,
        model=_record(model),
        guide=_record(guide) if guide else None,
        judge=_record(judge) if judge else None,
        encoders={name: ledger[fact] for name, fact in facts.ENCODERS.items() if fact in ledger},
        libraries=_library_versions() | libraries,
        seed=settings.seed,
        players=n,
        evaluations=min(distinct_evaluations(n, ledger), len(ledger.payoffs)),
        usage=dict(ledger.usage),
        answer_source=plan.answer_source,
        stand_in=plan.stand_in,
    )


def _record(described: dict[str, Any]) -> ModelRecord:
    details = {key: value for key, value in described.items() if key != "libraries"}
    identity = {key: details.pop(key, None) for key in ("kind", "model_id", "revision", "dtype", "device")}
    return ModelRecord(**identity, details=details)


@cache
def _library_versions() -> dict[str, str]:
    """The decoders of media are an extra, and may be missing."""
    installed = {name: one.version for name in _LIBRARIES for one in islice(distributions(name=name), 1)}
    return {"python": platform.python_version()} | installed


def _signed_options(options: dict[str, Any], digest: Digest) -> dict[str, Any]:
    """A plugin's estimator may take a string that is not one of a list."""
    listed = {
        name for one in versions().values() for option in one.options.values() for name in option.choices
    }
    return {
        key: digest(value) if isinstance(value, str) and value not in listed else value
        for key, value in options.items()
    }


def signed_backend(backend: Backend, digest: Digest) -> dict[str, Any]:
    """The operator's names stand as they are. A caller's own name for a built-in model is digested."""
    callers_own = backend.takes_any_id and backend.model_id != backend.kind
    return without_free_text(backend, digest) if callers_own else backend.model_dump()
