"""Runs a layer's step through the real layer, so that it means just what the printed module does."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from magi_fuzz.program.modules.layers import LAYERS, TRAINING, settings_of

_MOST_KEPT = 2000
# Layers with no values of their own, by their constructors' arguments. Making one costs ten times as much as a call.
_blanks: dict[str, torch.nn.Module] = {}


def _blank(kind: str, sizes: dict[str, Any], keywords: dict[str, Any]) -> torch.nn.Module:
    if (key := repr((kind, sizes, keywords))) not in _blanks:
        if len(_blanks) > _MOST_KEPT:
            _blanks.clear()
        with _disable_current_modes(), torch.device("meta"):
            layer = _blanks[key] = getattr(torch.nn, kind)(*sizes.values(), **keywords)
        if getattr(layer, "num_batches_tracked", None) is not None:
            layer.num_batches_tracked = None
    return _blanks[key]


def call_layer(kind: str, /, *arguments: Any, **keywords: Any) -> Any:
    settings, training = settings_of(kind, keywords), bool(keywords.get(TRAINING))
    if training and (settings.get("p", 0.5) not in (0, 1) if "Dropout" in kind else settings.get("dropout")):
        raise ValueError("it draws random numbers")
    if training and settings.get("momentum", 0) is None:
        raise ValueError("it counts its batches")
    tensors = {slot.replace("__", "."): keywords[slot] for slot in LAYERS[kind].slots if slot in keywords}
    shapes = {slot: tuple(keywords[slot].shape) for slot in LAYERS[kind].slots if slot in keywords}
    layer = _blank(kind, *LAYERS[kind].arguments(shapes, settings)).train(training)
    own = {name: tensor.shape for name, tensor in (*layer.named_parameters(), *layer.named_buffers())}
    if own != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError(f"these are not the tensors of one {kind}")
    return torch.func.functional_call(layer, tensors, arguments, tie_weights=False)
