"""Read a Hugging Face tokenizer's files as transformers does."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from apportion.backends.model_files import fetch
from apportion.errors import BackendError

FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    # A processor's template, as transformers used to save it.
    "chat_template.json",
]
_HANDLES_REASONING = re.compile(
    r"<think>|</think>|\[THINK\]|\b(reasoning_content|enable_thinking)\b|[.'\"]thinking\b"
)


class TokenizerFiles(NamedTuple):
    commit: str | None
    """The hub's commit hash. A folder has none."""
    definition: dict[str, Any]
    """For the tokenizers library."""
    template: str | None
    tool_template: str | None
    """For conversations with tools, where the model has one of its own for those."""
    token_names: dict[str, str]
    """`eos_token` and its like."""
    processor_template: str | None = None
    """Where the model's processor has one of its own."""


def read_tokenizer(model_id: str, revision: str) -> TokenizerFiles:
    folder, commit = fetch(model_id, revision, FILES)
    if not (definition := _text(folder / FILES[0])):
        raise BackendError(f"{model_id} has no tokenizer.json. Save one with `save_pretrained`.")
    config, template, tool_template, of_processor = _read_settings(folder)
    loaded = _as_loaded(json.loads(definition), config)
    return TokenizerFiles(commit, loaded, template, tool_template, _token_names(config), of_processor)


@cache
def may_reason(model_id: str, revision: str) -> bool:
    """Whether the model's chat template provides for reasoning."""
    _, *templates = _read_settings(fetch(model_id, revision, FILES[1:])[0])
    return any(_HANDLES_REASONING.search(str(one)) for one in templates if one)


def _read_settings(folder: Path) -> tuple[dict[str, Any], str | None, str | None, str | None]:
    """The tokenizer's config, its template, that for tools, and the processor's."""
    settings, special_tokens, template, tool_template, processor = (_text(folder / one) for one in FILES[1:])
    config = json.loads(special_tokens or "{}") | json.loads(settings or "{}")
    source = template or config.get("chat_template")
    if isinstance(source, list):
        named = {entry["name"]: entry["template"] for entry in source}
        source, tool_template = named["default"], tool_template or named.get("tool_use", "")
    of_processor = None if template else json.loads(processor or "{}").get("chat_template")
    return config, source, tool_template or None, of_processor


def _text(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def _as_loaded(definition: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Two of transformers' tokenizer classes split text their own way, whatever the file says."""
    definition |= {"truncation": None, "padding": None}
    kind = (config.get("tokenizer_class") or "").removesuffix("Fast")
    prefix_space = config.get("add_prefix_space")
    if kind == "GPT2Tokenizer":
        splitter = {"type": "ByteLevel", "add_prefix_space": bool(prefix_space), "trim_offsets": True}
        return definition | {"normalizer": None, "pre_tokenizer": splitter}
    if kind == "LlamaTokenizer" and definition["model"].get("byte_fallback"):
        scheme = "never" if prefix_space is False else "always" if config.get("legacy") else "first"
        splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
        return definition | {"normalizer": None, "pre_tokenizer": splitter}
    return definition


def _token_names(config: dict[str, Any]) -> dict[str, str]:
    tokens = {key: value for key, value in config.items() if key.endswith("_token")}
    texts = {key: value["content"] if isinstance(value, dict) else value for key, value in tokens.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}
