"""What the operator offers: models, the encoders behind value functions, and limits."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from apportion.backends.declarations import (
    DEFAULT_MODEL_ID,
    Ability,
    ApiModel,
    Declaration,
    MockModel,
    PredictionModel,
    Shape,
    TableModel,
    TransformersModel,
)
from apportion.errors import RequestError
from apportion.media.files import MediaKind
from apportion.plugins import plugins
from apportion.schema.config import Backend

_KINDS: dict[str, type[Declaration]] = {
    "transformers": TransformersModel,
    "api": ApiModel,
    "lmstudio": ApiModel,
    "prediction": PredictionModel,
}
_ALWAYS_OFFERED = (MockModel(), TableModel())


def _declare(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    kinds = {**plugins("backends"), **_KINDS}
    if entry.get("kind") not in list(kinds):
        raise ValueError(f"set `kind` to one of {', '.join(kinds)}")
    return kinds[entry["kind"]].model_validate(entry)


class OperatorSection(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Limits(OperatorSection):
    players: int = Field(2000, ge=1)
    evaluations: int = Field(131_072, ge=2)
    prompt_characters: int = Field(500_000, ge=1)
    new_tokens: int = Field(4096, ge=1, description="Of one answer, generated or scored.")
    job_tokens: int = Field(200_000_000, ge=1, description="Of all prompts and answers, as planned.")
    # While a prompt is rendered, each is one of the 2,048 surrogates.
    media_files: int = Field(100, ge=0, le=2048, description="Images and recordings in one prompt.")
    image_pixels: int = Field(64_000_000, ge=1, description="Of all images in one prompt.")
    audio_seconds: float = Field(300, gt=0, description="Of all recordings in one prompt.")
    rows: int = Field(
        20_000_000, ge=1, description="Evaluations times background rows. Long text counts more."
    )


class EncoderSource(OperatorSection):
    """A model of the BERT or RoBERTa family with safetensors weights: a Hugging Face id or a folder."""

    model_config = ConfigDict(frozen=True)

    model_id: str
    revision: str = "main"


class Encoders(OperatorSection):
    embedding: EncoderSource = EncoderSource(model_id="sentence-transformers/all-MiniLM-L6-v2")
    entailment: EncoderSource = EncoderSource(model_id="cross-encoder/nli-MiniLM2-L6-H768")


class Catalog(OperatorSection):
    models: list[Annotated[SerializeAsAny[Declaration], BeforeValidator(_declare)]] = [
        TransformersModel(model_id=DEFAULT_MODEL_ID)
    ]
    default_model: str | None = Field(None, description="A `model_id`, or `kind:model_id`.")
    encoders: Encoders = Encoders()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        names = [declaration.name for declaration in self.models]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is declared twice; keep one")
        if self.default_model and len(self._named(self.default_model)) != 1:
            raise ValueError(f"set `default_model` to one of {', '.join(names)}")
        return self

    def declarations(self) -> list[Declaration]:
        return [*self.models, *_ALWAYS_OFFERED]

    def choose(
        self,
        wanted: Backend,
        shape: Shape,
        author: str | None,
        answer_given: bool,
        media: frozenset[MediaKind] = frozenset(),
    ) -> Declaration:
        """The model that the request names, or else the snapshot's author, the default, or the first."""
        chosen = self._pick(wanted, shape, author, answer_given, media)
        if problem := chosen.problem:
            raise RequestError("config.backend.model_id", f"{chosen.model_id} cannot be explained: {problem}")
        return chosen.for_media() if media else chosen

    def _pick(
        self,
        wanted: Backend,
        shape: Shape,
        author: str | None,
        answer_given: bool,
        media: frozenset[MediaKind],
    ) -> Declaration:
        def takes_it(one: Declaration) -> bool:
            senses = one.senses
            return media <= senses.media and bool(media or not senses.window_seconds)

        def unfitness(one: Declaration) -> tuple[bool, bool]:
            # Only a model that scores can say what makes this very answer likely.
            scores = Ability.SCORE in (one.for_media() if media else one).abilities
            return bool(one.problem) or not takes_it(one), answer_given and not scores

        fitting = [one for one in self.declarations() if one.explains == shape]
        if wanted.kind or wanted.model_id:
            return self._only(wanted, fitting, shape)
        for name in filter(None, [author, self.default_model]):
            named = [one for one in self._named(name) if one.explains == shape]
            if named and (name == author or takes_it(named[0])):
                return named[0]
        real = sorted((one for one in fitting if one.kind != "mock"), key=unfitness)
        if shape == "conversation" and real:
            return real[0]
        return self._only(wanted, real, shape)

    def judge(self, name: str, field: str) -> Declaration:
        able = [one for one in self.declarations() if Ability.GENERATE in one.abilities]
        if len(named := [one for one in self._named(name) if one in able]) != 1:
            cause = "several declared models match" if named else "no declared language model matches"
            raise RequestError(field, f"{cause}; choose one of {', '.join(one.name for one in able)}")
        return named[0]

    def _named(self, name: str) -> list[Declaration]:
        return [one for one in self.declarations() if name in (one.model_id, one.name)]

    @staticmethod
    def _only(wanted: Backend, fitting: list[Declaration], shape: Shape) -> Declaration:
        of_kind = [one for one in fitting if wanted.kind in (None, one.kind)]
        matches = [one for one in of_kind if wanted.takes_any_id or wanted.model_id in (None, one.model_id)]
        if len(matches) == 1:
            return matches[0]
        field = "config.backend.model_id" if of_kind else "config.backend.kind"
        cause = "several declared models match" if matches else "no declared model matches"
        remedy = f"choose one of: {_listed(fitting)}" if fitting else "ask the operator to declare one"
        raise RequestError(field, f"{cause} for a snapshot of this shape ({shape}); {remedy}")


def _listed(declarations: list[Declaration]) -> str:
    return ", ".join(one.model_dump_json(include={"kind", "model_id"}) for one in declarations)
