"""What a local model is and can do, from its `config.json` alone: the API has no PyTorch to ask."""

import json
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils.tqdm import disable_progress_bars

from apportion.backends.abilities import ALL_SENSES, Ability, Senses

ModelConfig = dict[str, Any]

_FILE = "config.json"
_RETRY_SECONDS = 300
_WRITES = frozenset({Ability.GENERATE, Ability.GENERATE_LOGPROBS, Ability.SCORE, Ability.DIVERGENCE})


class Architecture(NamedTuple):
    name: str
    abilities: frozenset[Ability] = frozenset()
    implementation: str = ""
    """`module:Class`, built from the declaration."""
    guides: bool = False
    """Coalitions share its keys, which can also be frozen to stand in for it on a long prompt."""
    problem: str | None = None
    """Why it cannot be explained."""
    senses: Senses = Senses()


CAUSAL = Architecture("causal", _WRITES, "apportion.backends.local.model:LocalModel", guides=True)
UNKNOWN = CAUSAL._replace(name="unknown", senses=ALL_SENSES)
"""Perhaps only the workers can reach the model. Jobs are planned for the usual kind."""
ENCODER_DECODER = Architecture(
    "encoder_decoder", _WRITES, "apportion.backends.local.encoder_decoder:EncoderDecoder"
)
CLASSIFIER = Architecture(
    "classifier", frozenset({Ability.CLASSIFY}), "apportion.backends.local.classifier:LocalClassifier"
)
SPEECH = Architecture(
    "speech", _WRITES, "apportion.backends.local.whisper:Whisper", senses=Senses(frozenset({"audio"}), 30)
)
# Most local models scale every image to about this many tokens.
_SEES = Senses(frozenset({"image"}), least_image_tokens=1100)
IMAGE_TEXT = CAUSAL._replace(
    name="image_text", implementation="apportion.backends.local.image_text:ImageTextModel", senses=_SEES
)
# Gemma 3 lets an image's tokens see later ones, and Qwen gives them positions in two dimensions.
_IMAGES_LIKE_TEXT = ("idefics3", "smolvlm", "llava")

# Signs of the plain path. Loading decides it, but a job's cost must be known before that.
_ORDINARY_LAYERS = {"attention", "full_attention", "sliding_attention"}
_OTHER_LAYERS = ("alibi", "attention_chunk_size", "kv_lora_rank", "lru_width", "mamba_d_state", "state_size")
_OTHER_FAMILIES = ("bloom", "mpt", "nemotron_h", "rwkv")

# By how the name of the model's class starts or ends.
_READ_NO_TEXT = ("Vision", "Speech", "Whisper", "Moonshine", "Pix2Struct")
_WITHOUT_A_DECODER = ("EncoderModel", "ForQuestionAnswering", "Classification", "Detection", "Segmentation")
_UNSUPPORTED = {
    ("ForMaskedLM", "ForPreTraining"): "a masked model, which neither continues nor classifies a text",
    ("ForTokenClassification", "ForQuestionAnswering"): "a model that marks tokens, not a whole text",
    ("Classification", "ForMultipleChoice", "ForCTC", "Detection", "Segmentation"): "made for another task",
    ("Model",): "a bare encoder or embedding model, with no head that gives an answer",
}


def architecture_of(config: ModelConfig | None) -> Architecture:
    if config is None:
        return UNKNOWN
    found = _by_class(config)
    return found._replace(guides=False) if found.guides and _shares_no_keys(config) else found


def _shares_no_keys(config: ModelConfig) -> bool:
    text = config.get("text_config") or config
    return (
        not _ORDINARY_LAYERS.issuperset(text.get("layer_types") or ())
        or any(map(text.get, _OTHER_LAYERS))
        or text.get("model_type") in _OTHER_FAMILIES
    )


def _by_class(config: ModelConfig) -> Architecture:
    saved_as = (config.get("architectures") or [""])[0]
    if saved_as.endswith("ForSequenceClassification"):
        return CLASSIFIER
    if saved_as == "WhisperForConditionalGeneration":
        return SPEECH
    if config.get("is_encoder_decoder") and not saved_as.endswith(_WITHOUT_A_DECODER):
        if saved_as.startswith(_READ_NO_TEXT):
            return _unsupported("an encoder-decoder that reads no text", saved_as)
        return ENCODER_DECODER
    if "vision_config" in config and saved_as.endswith("ForConditionalGeneration"):
        like_text = config.get("model_type") in _IMAGES_LIKE_TEXT
        return IMAGE_TEXT._replace(senses=_SEES._replace(images_like_text=like_text))
    if saved_as.endswith("HeadModel"):
        return CAUSAL
    for endings, what in _UNSUPPORTED.items():
        if saved_as.endswith(endings):
            return _unsupported(what, saved_as)
    return CAUSAL


def _unsupported(what: str, saved_as: str) -> Architecture:
    remedy = "choose a language model, or one that was fine-tuned to classify sequences"
    return Architecture("unsupported", problem=f"it is {what} ({saved_as}); {remedy}")


def read_config(model_id: str, revision: str) -> ModelConfig | None:
    """Of a folder or a Hugging Face id. None if this machine cannot read it."""
    folder = Path(model_id)
    try:
        period = monotonic() // _RETRY_SECONDS
        path = folder / _FILE if folder.is_dir() else _from_hub(model_id, revision, period)
        config = json.loads(path.read_bytes()) if path else None
    except (OSError, ValueError):
        return None
    return config if isinstance(config, dict) else None


@lru_cache(256)
def _from_hub(model_id: str, revision: str, period: float) -> Path | None:
    """Only the first call waits for the hub. One that did not answer is asked again once a `period`."""
    path = _in_cache(model_id, revision) or _first_download(model_id, revision)
    if not path:
        Thread(target=_download, args=(model_id, revision), name="reading a config", daemon=True).start()
    return path


def _in_cache(model_id: str, revision: str) -> Path | None:
    cached = try_to_load_from_cache(model_id, _FILE, revision=revision)
    return Path(cached) if isinstance(cached, str) else None


def _download(model_id: str, revision: str) -> Path | None:
    disable_progress_bars()
    with suppress(OSError, ValueError):
        return Path(hf_hub_download(model_id, _FILE, revision=revision))
    return None


_first_download = cache(_download)
