"""How an operator declares a model. Only declarations hold hosts, paths and secrets."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any, ClassVar, Literal, Self

from pydantic import AnyHttpUrl, BaseModel, ConfigDict, Field, JsonValue, model_validator

from apportion.answers.classes import Head, head_of
from apportion.backends.abilities import ALL_SENSES, Senses
from apportion.backends.abilities import Ability as Ability
from apportion.backends.architectures import (
    CAUSAL,
    CLASSIFIER,
    Architecture,
    ModelConfig,
    architecture_of,
    read_config,
)
from apportion.backends.tokenizer_files import may_reason
from apportion.bill.tariff import Tariff
from apportion.errors import BackendError
from apportion.media.files import MediaKind

DEFAULT_MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
REASONING_TOKENS = 4096
Shape = Literal["conversation", "rows", "table"]
Datatype = Literal["FP32", "FP64", "INT32", "INT64"]
_OWN_ROUTES: dict[str | None, str] = {
    "llama-server": "apportion.backends.llama_server.backend:LlamaServerBackend",
    "sglang": "apportion.backends.sglang:SglangBackend",
}


class Offer(BaseModel):
    """What callers may know about a declared model."""

    kind: str
    model_id: str
    explains: Shape
    scores_answers: bool
    generates_answers: bool
    media: list[MediaKind] = Field([], description="What it takes besides text.")
    architecture: str | None = Field(
        None,
        description="Of a local model, from its config. `unknown` if the API cannot read that.",
        examples=[
            "causal",
            "encoder_decoder",
            "classifier",
            "image_text",
            "speech",
            "unsupported",
            "unknown",
        ],
    )
    labels: list[str] | None = Field(None, description="A classifier's classes, or its one output.")
    problem: str | None = Field(None, description="Why no job can use it.")
    prices: Tariff | None = None


class Declaration(BaseModel):
    """A plugin's backend subclasses this."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
    explains: ClassVar[Shape] = "conversation"
    deterministic: ClassVar[bool] = True
    implementation: ClassVar[str]
    """`module:Class`, built from the declaration. Imported only when a job needs it."""

    kind: str
    model_id: str = Field(min_length=1, max_length=200)
    prices: Tariff | None = None

    @model_validator(mode="after")
    def _prices_are_for_tokens(self) -> Self:
        if self.prices and self.explains != "conversation":
            raise ValueError("`prices` are for tokens, and this kind of model reads none; remove them")
        return self

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.model_id}"

    @property
    def abilities(self) -> frozenset[Ability]:
        return frozenset({Ability.GENERATE} if self.explains == "conversation" else ())

    @property
    def senses(self) -> Senses:
        return Senses()

    def for_media(self) -> Self:
        """As it serves a prompt that holds images or audio."""
        return self

    @property
    def problem(self) -> str | None:
        """Why no job can use it."""
        return None

    @property
    def head(self) -> Head | None:
        """Set if it is a classifier."""
        return None

    @property
    def default_value_fn(self) -> str:
        if head := self.head:
            return "score" if head["kind"] == "score" else "log_odds"
        return "tf_logprob" if Ability.SCORE in self.abilities else "entailment"

    @property
    def guide_model(self) -> "Declaration | None":
        """The model whose frozen keys stand in for this one on long prompts."""
        return None

    @property
    def template_kwargs(self) -> dict[str, JsonValue]:
        return {}

    @property
    def thinking_tokens(self) -> int:
        """That a reply may take beyond `max_new_tokens`."""
        return 0

    @property
    def tokenizer_source(self) -> tuple[str, str] | None:
        """The Hugging Face id or folder, and the revision, of what counts its tokens for a plan."""
        return None

    def offer(self) -> Offer:
        return Offer(
            kind=self.kind,
            model_id=self.model_id,
            explains=self.explains,
            scores_answers=Ability.SCORE in self.abilities,
            generates_answers=Ability.GENERATE in self.abilities,
            media=sorted(self.senses.media),
            labels=head["labels"] if (head := self.head) else None,
            problem=self.problem,
            prices=self.prices,
        )

    def load(self) -> Any:
        return self._build(self.implementation)

    def _build(self, implementation: str) -> Any:
        module, name = implementation.split(":")
        return getattr(import_module(module), name)(self)


class TemplatedModel(Declaration):
    chat_template_kwargs: dict[str, JsonValue] = Field({}, description="A log's own take their place.")

    @property
    def template_kwargs(self) -> dict[str, JsonValue]:
        return self.chat_template_kwargs

    @property
    def template_record(self) -> dict[str, Any]:
        """For the model's description."""
        return self.model_dump(include={"chat_template_kwargs"}, exclude_defaults=True)


class TransformersModel(TemplatedModel):
    """A model run inside the worker. `model_id` is a Hugging Face id or a folder."""

    kind: Literal["transformers"] = "transformers"
    revision: str = "main"
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str = "auto"
    reasoning_tokens: int | None = Field(
        None, ge=0, description="Allowed for thinking, beyond max_new_tokens. Default: by the chat template."
    )

    @property
    def own_config(self) -> ModelConfig | None:
        return read_config(self.model_id, self.revision)

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.own_config)

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.architecture.abilities

    @property
    def senses(self) -> Senses:
        return self.architecture.senses

    @property
    def problem(self) -> str | None:
        return self.architecture.problem

    @property
    def guide_model(self) -> Declaration | None:
        return self if self.architecture.guides else None

    @property
    def head(self) -> Head | None:
        config = self.own_config
        return head_of(config) if config and architecture_of(config) is CLASSIFIER else None

    @property
    def thinking_tokens(self) -> int:
        if self.reasoning_tokens is not None:
            return self.reasoning_tokens
        # Perhaps only the workers can reach the model.
        with suppress(OSError, ValueError):
            if self.own_config and may_reason(self.model_id, self.revision):
                return REASONING_TOKENS
        return 0

    @property
    def tokenizer_source(self) -> tuple[str, str] | None:
        return (self.model_id, self.revision) if self.architecture.name == CAUSAL.name else None

    def offer(self) -> Offer:
        return super().offer().model_copy(update={"architecture": self.architecture.name})

    def load(self) -> Any:
        if problem := self.problem:
            raise BackendError(f"Cannot load {self.model_id}: {problem}")
        # Threads that spin while they wait halve the speed as soon as anything else needs a core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        try:
            return self._build(self.architecture.implementation)
        except ModuleNotFoundError as missing:
            remedy = 'install the model extra with `pip install ".[model]"` in the project\'s folder'
            raise BackendError(f"the transformers backend needs {missing.name}; {remedy}") from missing


class MockModel(Declaration):
    implementation: ClassVar[str] = "apportion.backends.mock:Mock"

    kind: Literal["mock"] = "mock"
    model_id: str = "mock"

    @property
    def senses(self) -> Senses:
        return ALL_SENSES

    @property
    def default_value_fn(self) -> str:
        return "tfidf_cosine"


class TableModel(Declaration):
    explains: ClassVar[Shape] = "table"
    implementation: ClassVar[str] = "apportion.backends.table:Table"

    kind: Literal["table"] = "table"
    model_id: str = "table"


class RemoteModel(Declaration):
    base_url: AnyHttpUrl
    api_key_env: str | None = Field(None, description="The environment variable that holds the key.")
    api_key_header: str = "Authorization"
    revision: str | None = Field(None, description="Recorded in manifests; a server cannot prove it.")
    concurrency: int = Field(8, ge=1, le=1024)
    timeout_seconds: float = Field(120, gt=0)
    max_attempts: int = Field(8, ge=1)
    max_wait_seconds: float = Field(300, ge=0, description="Fail rather than obey a longer Retry-After.")

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        if key := os.environ.get(self.api_key_env, "").strip():
            return key
        raise BackendError(f"set the environment variable {self.api_key_env} to the key of {self.name}")


class ApiModel(RemoteModel, TemplatedModel):
    """A model behind an OpenAI-compatible server. `base_url` usually ends in /v1."""

    deterministic: ClassVar[bool] = False
    implementation: ClassVar[str] = "apportion.backends.api:ApiBackend"

    kind: Literal["api", "lmstudio"] = "api"
    scoring: Literal["token_ids", "text", "llama-server", "sglang"] | None = Field(
        None, description="How the completions route takes a prompt to echo, or whose own route scores."
    )
    tokenizer: str | None = Field(None, description="For scoring and prices: a Hugging Face id or a folder.")
    tokenizer_revision: str = "main"
    reasoning: bool = Field(False, description="Thinks before it answers, and gives no logprobs.")
    reasoning_tokens: int = Field(
        REASONING_TOKENS, ge=0, description="Allowed for thinking, beyond max_new_tokens."
    )
    empty_placeholder: str | None = Field(None, description="Stands in for an emptied message.")
    check_context: bool = Field(True, description="Spend two calls to find out if a long prompt is cut.")
    extra_body: dict[str, JsonValue] = {}
    guide: str | None = Field(None, description="A small local model for long prompts: an id or a folder.")
    media: list[MediaKind] = Field(["image", "audio"], description="What it takes besides text.")

    @property
    def senses(self) -> Senses:
        return Senses(frozenset(self.media))

    def for_media(self) -> Self:
        """The routes that score take only text."""
        return self.model_copy(update={"scoring": None})

    @property
    def template_kwargs(self) -> dict[str, JsonValue]:
        extra = self.extra_body.get("chat_template_kwargs")
        return (extra if isinstance(extra, dict) else {}) | self.chat_template_kwargs

    @property
    def guide_model(self) -> Declaration | None:
        return TransformersModel(model_id=self.guide) if self.guide else None

    @property
    def abilities(self) -> frozenset[Ability]:
        able = {Ability.GENERATE: True, Ability.GENERATE_LOGPROBS: not self.reasoning}
        able[Ability.SCORE] = self.scoring is not None
        return frozenset(ability for ability, has in able.items() if has)

    @property
    def thinking_tokens(self) -> int:
        return self.reasoning_tokens if self.reasoning else 0

    @property
    def tokenizer_source(self) -> tuple[str, str] | None:
        source = self.tokenizer or (self.scoring not in (None, "llama-server") and self.model_id)
        return (source, self.tokenizer_revision) if source else None

    def load(self) -> Any:
        return self._build(_OWN_ROUTES.get(self.scoring, self.implementation))


class PredictionModel(RemoteModel):
    """A model behind an Open Inference Protocol v2 endpoint. `base_url` stops before /v2."""

    explains: ClassVar[Shape] = "rows"
    implementation: ClassVar[str] = "apportion.backends.prediction:PredictionEndpoint"

    kind: Literal["prediction"] = "prediction"
    features: list[str] | None = Field(None, description="The columns, in the model's order.")
    input_name: str | None = Field(
        None, description="Send one matrix under this name, not a tensor a column."
    )
    datatype: Datatype = "FP64"
    datatypes: dict[str, Datatype] = Field({}, description="Of the features that differ from `datatype`.")
    output_name: str | None = None
    output_index: int | None = Field(None, ge=0, description="The column to explain, of several.")
    batch_rows: int = Field(1024, ge=1)

    @model_validator(mode="after")
    def _matrix_has_an_order(self) -> Self:
        if self.input_name and not self.features:
            raise ValueError("with `input_name`, list the model's columns in `features`")
        return self
