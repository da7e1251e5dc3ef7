"""Whole programs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from magi_fuzz import assumptions
from magi_fuzz.generators.builder import Builder, Rejected, Style
from magi_fuzz.generators.builder import Options as Options
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import (
    COMPILER_THEMES,
    ENGINE_THEMES,
    LAYER_THEMES,
    PRODUCTION,
    SIZE_THEMES,
    SOLE_THEMES,
    THEMES,
    control_flow,
)
from magi_fuzz.generators.motifs.basic import Motif
from magi_fuzz.generators.motifs.custom_ops import custom_op
from magi_fuzz.generators.motifs.patterns import registered_pattern
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.generators.table import GROUPS
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE, DTYPE_INFO

_WRITING_THEMES = ("write", "write-to-out", "write-through-view", "read-then-write", "restructure")
_ALL_THEMES = THEMES | SIZE_THEMES | COMPILER_THEMES | LAYER_THEMES | ENGINE_THEMES
_MOTIFS = [motif for motif, _ in _ALL_THEMES.values()]
# The first two mean little without a backward pass, and the last has none.
_GRADIENT_SHARES = {"checkpoint": 0.9, "autograd-function": 0.9, "writing-custom-op": 0.1}
_DEEPEST = 3
PATTERN = "registered-pattern"


def draw_style(choices: Choices, options: Options) -> Style:
    weights = [DTYPE_INFO[dtype].weight + options.hunting for dtype in options.dtypes]
    main_dtype = choices.weighted(options.dtypes, weights)
    style = Style(
        options,
        main_dtype,
        mixing=choices.pick((0.0, 0.0, 0.15, 0.5)),
        exact=not choices.chance(0.45),
        gradients=options.gradients
        and main_dtype in DIFFERENTIABLE
        and choices.chance(_GRADIENT_SHARES.get(str(options.theme), 0.6 if options.hunting else 0.2)),
        shared_inputs=options.shared_inputs and not options.dynamic and choices.chance(0.1),
        # Many passes leave any other layout alone.
        strided=choices.pick((0.0, 0.22, 0.4)) if options.strided_inputs else 0.0,
        favoured=options.favoured if options.favoured and choices.chance(0.85) else frozenset(),
    )
    if options.modules and (options.theme in LAYER_THEMES or choices.chance(options.modules)):
        return replace(style, state=choices.pick((0.3, 0.6, 0.9)), training=options.training and choices.chance(0.12))
    return style


def engine_themes(options: Options) -> list[str]:
    wanted = {"scaled-quantisation": bool(options.quantised), "collectives": options.ranks > 1}
    return [name for name in ENGINE_THEMES if wanted[name]]


def _theme_weights(choices: Choices, options: Options, is_module: bool) -> list[int]:
    """Leaves out some themes, so that the rest meet more often. Many passes skip any graph that mutates."""
    writes = choices.chance(0.5)
    weights = {
        name: 0 if choices.chance(0.25) or (name in _WRITING_THEMES and not writes) else weight
        for name, (_, weight) in THEMES.items()
    }
    weights["arithmetic"] = THEMES["arithmetic"][1]
    weights |= {name: weight if options.dynamic else 0 for name, (_, weight) in SIZE_THEMES.items()}
    weights |= {name: weight if options.hunting else 0 for name, (_, weight) in COMPILER_THEMES.items()}
    boost = 8 if options.layers else 1
    weights |= {name: boost * weight if is_module else 0 for name, (_, weight) in LAYER_THEMES.items()}
    weights |= {name: weight if name in engine_themes(options) else 0 for name, (_, weight) in ENGINE_THEMES.items()}
    for group, rows in GROUPS.items() if options.favoured else ():
        weights[group] += max(12, 100 // len(options.favoured)) * sum(row.name in options.favoured for row in rows)
    if options.theme in weights and options.theme not in PRODUCTION | LAYER_THEMES | ENGINE_THEMES:
        weights[options.theme] += sum(weights.values()) // 2
    return list(weights.values())


def attempt(builder: Builder, motif: Motif) -> None:
    count, length = len(builder.steps), builder.length
    with contextlib.suppress(Rejected):
        motif(builder)
    if len(builder.steps) == count:
        builder.length = length  # the steps of a rejected block are gone
    builder.focus = None


def _clone(builder: Builder) -> None:
    shape = (1,) if assumptions.NO_0D in builder.options.assumed else ()
    builder.emit("Tensor.clone", (builder.new_input(builder.options.dtypes[0], shape),), total=True)


def keeping_to(options: Options, assumed: frozenset[str], example_ranks: assumptions.CallRanks) -> Options:
    return replace(
        options,
        assumed=assumed,
        example_ranks=example_ranks,
        shared_inputs=options.shared_inputs and assumptions.DISTINCT not in assumed,
        strided_inputs=options.strided_inputs and assumptions.CONTIGUOUS not in assumed,
    )


def _add_control_flow(builder: Builder, motifs: Callable[[], Motif], depth: int = 1) -> None:
    def fill(builder: Builder) -> None:
        attempt(builder, motifs())
        if depth < _DEEPEST and builder.choices.chance(0.2):
            _add_control_flow(builder, motifs, depth + 1)

    for _ in range(3):
        count, length = len(builder.steps), builder.length
        try:
            builder.choices.pick((control_flow.cond, control_flow.cond, control_flow.while_loop))(builder, fill)
            return
        except Rejected:
            builder.length = length + len(builder.steps) - count  # the steps of its blocks are gone


def generate(choices: Choices, options: Options) -> Program:
    if assumptions.STATIC in options.assumed:
        options = replace(options, dynamic=False)
    if options.sometimes_favoured and choices.chance(0.3):
        options = replace(options, favoured=options.favoured | options.sometimes_favoured)
    builder = Builder(choices, draw_style(choices, options), options.max_ops + options.spare_ops)
    length = choices.between(options.min_ops, options.max_ops)
    weights = _theme_weights(choices, options, bool(builder.style.state))
    themed_at = choices.below(length)
    theme, wants_blocks = options.theme, options.control_flow

    def themed() -> Motif:
        if options.theme == PATTERN:
            return functools.partial(registered_pattern, options.patterns)
        return SOLE_THEMES.get(str(options.theme)) or _ALL_THEMES[str(options.theme)][0]

    def any_motif() -> Motif:
        if options.custom_ops and choices.chance(0.25):
            return functools.partial(custom_op, options.custom_ops)
        return choices.weighted(_MOTIFS, weights)

    def block_motif() -> Motif:
        return themed() if options.theme and choices.chance(0.7) else any_motif()

    for _ in range(4 * length):
        if wants_blocks and builder.length >= themed_at // 4:
            wants_blocks, theme = False, None
            _add_control_flow(builder, block_motif)
        if builder.length >= length and not (theme and options.spare_ops):
            break
        motif = any_motif()
        # Early enough for a motif of several steps to fit.
        if theme is not None and builder.length >= min(themed_at - 1, options.max_ops // 2):
            motif, theme = themed(), None
        attempt(builder, motif)
    while builder.length < options.min_ops:
        attempt(builder, _clone)
    return with_other_sizes(choices, builder.finish()) if options.dynamic else builder.finish()
