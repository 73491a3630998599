"""How an operator declares a model. Only declarations hold hosts, paths and secrets."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Declaration(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: str
    model_id: str


class TransformersModel(Declaration):
    """A causal language model run inside the worker. `model_id` is a Hugging Face id or a folder."""

    kind: Literal["transformers"] = "transformers"
    revision: str = "main"
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str = "auto"
