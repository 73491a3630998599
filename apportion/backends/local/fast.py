"""Put a model on the fast path, if that gives it the right numbers."""

import logging
from typing import Any

import torch

from apportion.backends.local.layers import Layers
from apportion.backends.local.linear import Linear, OneDnnLinear
from apportion.backends.local.loading import context_length
from apportion.backends.local.survey import output_head, survey
from apportion.backends.local.switching_runner import SwitchingRunner
from apportion.backends.local.tree_runner import TreeRunner
from apportion.backends.local.tuning import Tuning

log = logging.getLogger("apportion")

FastRunner = TreeRunner | SwitchingRunner

# How far to check a model that states no limit.
_ANY_CONTEXT = 1 << 17


def fast_runner(model: Any, tuning: Tuning) -> FastRunner | None:
    try:
        return _runner(model, tuning)
    except Exception as error:
        # A model that was not written for another attention can fail in any way, and works without ours.
        log.info("the model takes the plain path", extra={"reason": f"{type(error).__name__}: {error}"})
        return None


def _runner(model: Any, tuning: Tuning) -> FastRunner:
    linear, context = OneDnnLinear if tuning.onednn else Linear, context_length(model) or _ANY_CONTEXT
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    threshold = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else context
    layers = Layers(model, linear)
    with torch.inference_mode():
        head = output_head(model, linear)
        short = TreeRunner(survey(model, layers, head, None, min(threshold, context)), tuning)
        if threshold >= context:
            return short
        return SwitchingRunner(
            short, TreeRunner(survey(model, layers, head, threshold, context), tuning), threshold
        )
