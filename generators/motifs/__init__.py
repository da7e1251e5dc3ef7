"""Short sequences of steps that single ops would seldom form by chance. A theme is a motif and its weight."""

from __future__ import annotations

from magi_fuzz.generators.motifs import (
    aliasing,
    basic,
    constants,
    engines,
    near_misses,
    networks,
    production,
    shapes,
    sizes,
    structures,
)
from magi_fuzz.generators.motifs.basic import Motif, one_of
from magi_fuzz.generators.motifs.training import TRAINING
from magi_fuzz.generators.motifs.training.samples import torch_sample
from magi_fuzz.generators.rare_ops import RARE_OPS
from magi_fuzz.generators.table import GROUP_WEIGHTS

PRODUCTION: dict[str, Motif] = {
    "rms-norm": production.rms_norm,
    "layer-norm": production.layer_norm,
    "softmax": production.softmax,
    "attention": production.attention,
    "rotary-embedding": production.rotary_embedding,
    "gated-mlp": production.gated_mlp,
    "activation": production.activation,
    "dense-layer": production.dense_layer,
    "convolution-block": production.convolution_block,
    "quantisation": production.quantisation,
}
# name: (motif, its weight in an ordinary program)
THEMES: dict[str, tuple[Motif, int]] = {
    **{group: (one_of(group), weight) for group, weight in GROUP_WEIGHTS.items()},
    "write": (basic.write, 10),
    "write-through-view": (basic.write_through_view, 5),
    "read-then-write": (basic.read_then_write, 4),
    "write-to-out": (basic.write_to_out, 2),
    "restructure": (near_misses.restructure, 1),
    "python-scalar": (basic.python_scalar, 5),
    "assertion": (basic.assertion, 1),
    "reshaped-constant": (shapes.reshaped_constant, 2),
    "redundant-reshape": (shapes.redundant_reshape, 2),
    "layout-conversion": (shapes.layout_conversion, 2),
    "chain": (structures.chain, 4),
    "siblings": (structures.siblings, 4),
    "apart-and-together": (structures.apart_and_together, 2),
    **{name: (motif, 1) for name, motif in PRODUCTION.items()},
}
# For programs that go through torch.compile itself. The weights apply to those with symbolic sizes.
SIZE_THEMES: dict[str, tuple[Motif, int]] = {
    "size-query": (sizes.size_query, 4),
    "data-dependent-size": (sizes.data_dependent_size, 3),
    "size-arithmetic": (sizes.size_arithmetic, 20),
}
# For programs that are modules, which is when the weights apply.
LAYER_THEMES: dict[str, tuple[Motif, int]] = {
    "one-layer": (networks.one_layer, 20),
    "layer-block": (networks.block, 12),
    "parallel-layers": (networks.parallel, 5),
    "computed-weight": (networks.computed_weight, 6),
    "running-state": (networks.running_state, 2),
    "favoured-chain": (networks.favoured_chain, 4),
}
# For a target that shows interest in them, which is when the weights apply.
ENGINE_THEMES: dict[str, tuple[Motif, int]] = {
    "scaled-quantisation": (engines.scaled_quantisation, 12),
    "collectives": (engines.collectives, 20),
}
# For hunting in the compiler itself, which is when the weights apply.
COMPILER_THEMES: dict[str, tuple[Motif, int]] = {
    "view-chain": (aliasing.view_chain, 5),
    "aliased-inputs": (aliasing.aliased_inputs, 2),
    "exchange": (aliasing.exchange, 3),
    "returned-identity": (aliasing.returned_identity, 5),
    "computed-constant": (constants.computed_constant, 8),
    "filled-buffer": (constants.filled_buffer, 2),
    "layout-query": (sizes.layout_query, 0),
    "vector-kernel": (basic.vector_kernel, 10),
    "size-formula": (constants.size_formula, 2),
    "rare-op": (lambda builder: builder.choices.pick(RARE_OPS).emit(builder), 80),
}
TORCH_SAMPLE = "torch-sample"
# A program has one of these only as its theme.
SOLE_THEMES: dict[str, Motif] = {**TRAINING, TORCH_SAMPLE: torch_sample}
