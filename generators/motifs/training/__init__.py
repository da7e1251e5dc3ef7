"""Motifs of training code, for hunting in a compiler."""

from __future__ import annotations

from magi_fuzz.generators.motifs.basic import Motif
from magi_fuzz.generators.motifs.training import randomness, state, wrappers

TRAINING: dict[str, Motif] = {
    "checkpoint": wrappers.checkpoint,
    "autocast": wrappers.autocast,
    "autograd-function": wrappers.autograd_function,
    "transform": wrappers.transform,
    "foreach": state.foreach,
    "training-norm": state.training_norm,
    "writing-custom-op": state.writing_custom_op,
    "random-draws": randomness.random_draws,
}
