"""Edits of a program that is a module, or that may become one. Each raises Rejected if it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from magi_fuzz.generators import inputs
from magi_fuzz.generators.builder import Options, Rejected
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import networks
from magi_fuzz.generators.motifs.structures import join, on
from magi_fuzz.generators.variation.editor import Editor
from magi_fuzz.generators.variation.steps import Edit
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.inputs import BUFFER, CONSTANT, PARAMETER, Shared, TensorInput
from magi_fuzz.program.modules.layers import LAYERS, NAME, TRAINING
from magi_fuzz.program.steps import Step


def other_role(choices: Choices, program: Program, options: Options) -> Program:
    """x * y  ->  x * self.weight, self.buffer or self.constant; or the reverse"""
    taken = {name for step in program.all_steps if step.is_layer for name in Step("", (), step.kwargs).reads}
    taken |= {spec.data.name for spec in program.tensor_inputs if isinstance(spec.data, Shared)}
    free = [(name, spec) for name, spec in program.calls[0].items() if isinstance(spec, TensorInput)]
    name, spec = choices.pick([(name, spec) for name, spec in free if spec.is_compact and name not in taken])
    role = choices.pick(("", BUFFER, CONSTANT, *[PARAMETER] * (3 if spec.dtype in DIFFERENTIABLE else 0)))
    data = inputs.weights(choices, spec.dtype, spec.numel, exact=True) if spec.dtype in DIFFERENTIABLE else spec.data
    changed = replace(spec, data=data, role=role, attribute=spec.attribute if role else "", requires_grad=False)
    return replace(program, calls=({**program.calls[0], name: changed},))


def other_mode(choices: Choices, program: Program, options: Options) -> Program:
    """model.eval()  ->  model.train(), or the reverse"""
    training = options.training and not program.is_training

    def switched(step: Step) -> Step:
        if not (step.is_layer and LAYERS[step.name].has_modes):
            return step
        kept = {key: value for key, value in step.kwargs.items() if key != TRAINING}
        rate = {"p": choices.pick((1.0, 0.0))} if "Dropout" in step.name else {}
        return replace(step, kwargs=kept | rate | {TRAINING: True} if training else kept)

    return replace(program, steps=tuple(map(switched, program.steps)))


def _emitted_layer(editor: Editor, step: Step) -> Step:
    if not step.is_layer:
        raise Rejected
    editor.emit(step)
    return editor.builder.steps[-1]


def called_again(editor: Editor, step: Step) -> None:
    """norm(conv(x))  ->  norm(conv(x)), conv(y), where the second may be another layer with the same weights"""
    made, builder = _emitted_layer(editor, step), editor.builder
    result = editor.result(step)
    other = networks.reused(builder, made, result if editor.choices.chance(0.2) else None)
    if editor.choices.chance(0.25):
        editor.replace(result, join(builder, [result, other]))
    else:
        other.returned = True


def weight_used_again(editor: Editor, step: Step) -> None:
    """linear(x)  ->  linear(x), f(linear.weight)"""
    editor.emit(step)
    weights = [x for x in editor.tensors(step) if editor.builder.role_of(x)]
    on(editor.builder, editor.choices.pick(weights)).returned = True


def layer_after(editor: Editor, step: Step) -> None:
    """g(f(x))  ->  g(layer(f(x)))"""
    editor.emit(step)
    result = editor.result(step)
    editor.replace(result, networks.layer(editor.builder, result))


def other_layer(editor: Editor, step: Step) -> None:
    """Another layer in its place, most often of the same kind."""
    if not step.is_layer:
        raise Rejected
    x, parent = editor.subject(step), step.kwargs.get(NAME, "").rpartition(".")[0]
    kinds = [step.name] if editor.choices.chance(0.7) else list(LAYERS)
    editor.bind(step, networks.layer(editor.builder, x, kinds, parent))


def nested(editor: Editor, step: Step) -> None:
    """self.conv(x)  ->  self.block.conv(x), or the reverse"""
    if not step.is_layer:
        raise Rejected
    own = LAYERS[step.name].attribute
    editor.emit(
        replace(step, kwargs={**step.kwargs, NAME: own if "." in step.kwargs.get(NAME, "") else f"block.{own}"})
    )


# edit: weight
MODULE_EDITS: dict[Callable[[Choices, Program, Options], Program], int] = {other_role: 3, other_mode: 1}
LAYER_EDITS: dict[Edit, int] = {called_again: 6, other_layer: 6, layer_after: 4, weight_used_again: 2, nested: 1}
