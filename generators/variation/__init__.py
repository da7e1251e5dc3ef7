"""Near-misses of a program: a small change, in new surroundings, checked by running it. Faults live in these."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from magi_fuzz.generators.builder import Builder, Rejected
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import THEMES
from magi_fuzz.generators.programs import Options, attempt, draw_style
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.generators.variation.editor import Editor
from magi_fuzz.generators.variation.inputs import INPUT_EDITS
from magi_fuzz.generators.variation.steps import GROWING_EDITS, STEP_EDITS
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import FLOATS

_SPARE_STEPS = 12
_MOTIFS, _MOTIF_WEIGHTS = zip(*THEMES.values(), strict=True)


def _builder(choices: Choices, program: Program, options: Options) -> Builder:
    dtypes = [spec.dtype for spec in program.tensor_inputs if spec.dtype in options.dtypes]
    style = draw_style(choices, options)
    main = next((dtype for dtype in dtypes if dtype in FLOATS), dtypes[0] if dtypes else style.main_dtype)
    style = replace(style, main_dtype=main, gradients=program.has_gradients, shared_inputs=False)
    return Builder(choices, style, len(program.steps) + _SPARE_STEPS)


def _surround(builder: Builder, probability: float) -> None:
    while builder.choices.chance(probability):
        attempt(builder, builder.choices.weighted(_MOTIFS, _MOTIF_WEIGHTS))


def _edited(choices: Choices, program: Program, options: Options, edits: int) -> Program:
    builder = _builder(choices, program, options)
    editor, edited = Editor(builder, program), {choices.below(len(program.steps)) for _ in range(edits)}
    _surround(builder, 0.06)
    for index, step in enumerate(program.steps):
        edit = (
            choices.weighted(list(STEP_EDITS), list(STEP_EDITS.values())) if index in edited else Editor.emit_or_repair
        )
        edit(editor, step)
    _surround(builder, 0.12)
    return editor.finish()


def grow(choices: Choices, program: Program, options: Options) -> Program | None:
    """With one more op or link, and nothing else changed."""
    if not program.steps or any(step.blocks or "empty" in step.name for step in program.steps):
        return None
    editor, edited = Editor(_builder(choices, program, options), program), choices.pick(program.steps)
    with contextlib.suppress(Rejected):
        for step in program.steps:
            edit = (
                choices.weighted(list(GROWING_EDITS), list(GROWING_EDITS.values()))
                if step is edited
                else Editor.emit_or_repair
            )
            edit(editor, step)
        return grown if (grown := editor.finish()).steps else None
    return None


def vary(choices: Choices, program: Program, options: Options) -> Program | None:
    """None if eager refuses the change, or leaves it undefined."""
    program = replace(program, calls=program.calls[-1:], dynamic=False)
    changes = choices.pick((1, 1, 1, 2, 2, 3))
    of_inputs = sum(choices.chance(0.35) for _ in range(changes))
    with contextlib.suppress(Rejected):
        for _ in range(of_inputs):
            program = choices.weighted(list(INPUT_EDITS), list(INPUT_EDITS.values()))(choices, program, options)
        has_blocks = any(step.blocks for step in program.steps)
        if program.steps and not has_blocks:
            program = _edited(choices, program, options, changes - of_inputs)
        is_unchecked = has_blocks or any("empty" in step.name for step in program.steps)
        if program.steps and (not is_unchecked or is_defined(program)):
            return with_other_sizes(choices, program) if options.dynamic else program
    return None
