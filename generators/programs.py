"""Whole programs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from magi_fuzz.generators.builder import Builder, Rejected, Style
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import THEMES
from magi_fuzz.program.data import DTYPES, FLOATS, Program

_DTYPE_WEIGHTS = {"float32": 16, "float16": 4, "bfloat16": 4, "float64": 3, "int64": 4, "int32": 2}
_WRITING_THEMES = ("write", "write-through-view", "read-then-write")


@dataclass(frozen=True)
class Options:
    min_ops: int = 2
    max_ops: int = 12
    dtypes: tuple[str, ...] = DTYPES
    gradients: bool = True
    # The dtypes that `.item()` is called on.
    item_dtypes: tuple[str, ...] = DTYPES
    shared_inputs: bool = True
    # Sizes in the thousands, for the compiled lane.
    large: bool = False
    # A key of THEMES, which then makes about half of the steps.
    theme: str | None = None


def draw_style(choices: Choices, options: Options) -> Style:
    main_dtype = choices.weighted(options.dtypes, [_DTYPE_WEIGHTS.get(dtype, 1) for dtype in options.dtypes])
    return Style(
        dtypes=options.dtypes,
        main_dtype=main_dtype,
        mixing=choices.pick((0.0, 0.0, 0.15, 0.5)),
        exact=not choices.chance(0.45),
        gradients=options.gradients and main_dtype in FLOATS and choices.chance(0.2),
        large=options.large,
        item_dtypes=options.item_dtypes,
        shared_inputs=options.shared_inputs and choices.chance(0.1),
    )


def _theme_weights(choices: Choices, theme: str | None) -> list[int]:
    """Leaves out some themes, so that the rest meet more often. Many passes skip any graph that mutates."""
    writes = choices.chance(0.5)
    weights = {
        name: 0 if choices.chance(0.25) or (name in _WRITING_THEMES and not writes) else weight
        for name, (_, weight) in THEMES.items()
    }
    weights["arithmetic"] = THEMES["arithmetic"][1]
    if theme is not None:
        weights[theme] += sum(weights.values()) // 2
    return list(weights.values())


def generate(choices: Choices, options: Options) -> Program:
    builder = Builder(choices, draw_style(choices, options), options.max_ops)
    length = choices.between(options.min_ops, options.max_ops)
    names, weights = list(THEMES), _theme_weights(choices, options.theme)
    themed_at = choices.below(length)
    theme = options.theme
    for _ in range(4 * length):
        if len(builder.steps) >= length:
            break
        name = choices.weighted(names, weights)
        if theme is not None and len(builder.steps) >= themed_at - 1:
            name, theme = theme, None
        with contextlib.suppress(Rejected):
            THEMES[name][0](builder)
        builder.focus = None
    while len(builder.steps) < options.min_ops:
        builder.emit("Tensor.clone", (builder.new_input(options.dtypes[0], ()),), total=True)
    return builder.finish()
