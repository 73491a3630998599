"""Load a declared model's weights, quietly and without running any code that came with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers

from apportion.backends.declarations import TransformersModel
from apportion.backends.model_files import folder_digest
from apportion.errors import BackendError


@contextmanager
def loading(declaration: TransformersModel) -> Iterator[None]:
    """Around the reading of a model's files."""
    library: Any = transformers
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    try:
        yield
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise BackendError(f"Cannot load {declaration.model_id}: {error}") from error


def load_model(declaration: TransformersModel, commit: str | None) -> Any:
    """A causal language model."""
    library: Any = transformers
    config = library.AutoConfig.from_pretrained(
        declaration.model_id, revision=commit, trust_remote_code=False
    )
    if _reads_both_ways(config):
        raise BackendError(
            "it is a masked model, not a language model that continues text; declare a causal one"
        )
    return load_greedy(declaration, commit, "AutoModelForCausalLM")


def load_greedy(declaration: TransformersModel, commit: str | None, auto_class: str) -> Any:
    library: Any = transformers
    model = load_pretrained(declaration, commit, auto_class)
    # Greedy means the likeliest token: the publisher's sampling settings and penalties do not apply.
    model.generation_config = library.GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    return model


def load_pretrained(declaration: TransformersModel, commit: str | None, auto_class: str) -> Any:
    model, report = getattr(transformers, auto_class).from_pretrained(
        declaration.model_id,
        revision=commit,
        dtype=getattr(torch, declaration.dtype),
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        # transformers fills them with random numbers.
        raise BackendError(
            f"{declaration.model_id} lacks {len(missing)} of its weights, such as {missing[0]}."
        )
    # Once it has freed a block this large, glibc reuses smaller ones and stops mapping new pages for each.
    torch.empty(31 << 20, dtype=torch.uint8)
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    return model.requires_grad_(False).to(automatic if declaration.device == "auto" else declaration.device)


def description(declaration: TransformersModel, commit: str | None, model: Any) -> dict[str, Any]:
    """For the manifest."""
    return {
        "revision": commit or folder_digest(Path(declaration.model_id)),
        "dtype": declaration.dtype,
        "device": str(model.device),
        "libraries": {name: version(name) for name in ("torch", "transformers", "tokenizers", "jinja2")},
    }


def _reads_both_ways(config: Any) -> bool:
    """transformers loads BERT and its kin as causal, though each of their tokens sees the later ones."""
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return masked and not any(getattr(config, name, False) for name in ("is_decoder", "causal"))


def context_length(model: Any) -> int | None:
    """Recurrent models and some with ALiBi state no limit."""
    config = model.config.get_text_config()
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((limit for limit in limits if limit and limit > 0), None)
