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
from magi_fuzz.generators.variation.modules import LAYER_EDITS, MODULE_EDITS
from magi_fuzz.generators.variation.steps import GROWING_EDITS, STEP_EDITS, Edit
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import FLOATS
from magi_fuzz.program.steps import Step

_SPARE_STEPS = 12
_MOTIFS, _MOTIF_WEIGHTS = zip(*THEMES.values(), strict=True)


def _builder(choices: Choices, program: Program, options: Options) -> Builder:
    dtypes = [spec.dtype for spec in program.tensor_inputs if spec.dtype in options.dtypes]
    style = draw_style(choices, options)
    main = next((dtype for dtype in dtypes if dtype in FLOATS), dtypes[0] if dtypes else style.main_dtype)
    style = replace(style, main_dtype=main, gradients=program.has_gradients, shared_inputs=False)
    if options.modules:
        style = replace(style, state=0.5 if program.is_module else 0.0, training=program.is_training)
    return Builder(choices, style, len(program.steps) + _SPARE_STEPS)


def _surround(builder: Builder, probability: float) -> None:
    while builder.choices.chance(probability):
        attempt(builder, builder.choices.weighted(_MOTIFS, _MOTIF_WEIGHTS))


def _edit_for(builder: Builder, step: Step, edits: dict[Edit, int]) -> Edit:
    if builder.style.state and builder.choices.chance(0.6 if step.is_layer else 0.1):
        edits = LAYER_EDITS
    return builder.choices.weighted(list(edits), list(edits.values()))


def _edited(choices: Choices, program: Program, options: Options, edits: int) -> Program:
    builder = _builder(choices, program, options)
    editor, edited = Editor(builder, program), {choices.below(len(program.steps)) for _ in range(edits)}
    _surround(builder, 0.06)
    for index, step in enumerate(program.steps):
        (_edit_for(builder, step, STEP_EDITS) if index in edited else Editor.emit_or_repair)(editor, step)
    _surround(builder, 0.12)
    return editor.finish()


def grow(choices: Choices, program: Program, options: Options) -> Program | None:
    """With one more op or link, and nothing else changed."""
    if not program.steps or any(step.blocks or "empty" in step.name for step in program.steps):
        return None
    with contextlib.suppress(Rejected):
        editor, edited = Editor(_builder(choices, program, options), program), choices.pick(program.steps)
        for step in program.steps:
            (_edit_for(editor.builder, step, GROWING_EDITS) if step is edited else Editor.emit_or_repair)(editor, step)
        return grown if (grown := editor.finish()).steps else None
    return None


def vary(choices: Choices, program: Program, options: Options) -> Program | None:
    """None if eager refuses the change, or leaves it undefined."""
    program = replace(program, calls=program.calls[-1:], dynamic=False)
    changes = choices.pick((1, 1, 1, 2, 2, 3))
    of_inputs = sum(choices.chance(0.35) for _ in range(changes))
    with contextlib.suppress(Rejected):
        edits = INPUT_EDITS | MODULE_EDITS if options.modules else INPUT_EDITS
        for _ in range(of_inputs):
            program = choices.weighted(list(edits), list(edits.values()))(choices, program, options)
        has_blocks = any(step.blocks for step in program.steps)
        if program.steps and not has_blocks:
            program = _edited(choices, program, options, changes - of_inputs)
        is_unchecked = has_blocks or any("empty" in step.name for step in program.steps)
        if program.steps and (not is_unchecked or is_defined(program)):
            return with_other_sizes(choices, program) if options.dynamic else program
    return None
