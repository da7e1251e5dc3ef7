"""Edits of a program's inputs. Each raises Rejected if it does not apply."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.builder import Rejected
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.programs import Options
from magi_fuzz.generators.resizing import resized, with_shape
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE, FLOAT_VALUED, INTEGERS
from magi_fuzz.program.inputs import PARAMETER, Shared, TensorInput, state_of, with_roles_of
from magi_fuzz.program.steps import Constant

Edit = Callable[[Choices, Program, Options], Program]


def _own(program: Program) -> dict[str, TensorInput]:
    """The inputs that share no storage, and so can change alone."""
    specs = {name: spec for name, spec in program.calls[0].items() if isinstance(spec, TensorInput)}
    owners = {spec.data.name for spec in specs.values() if isinstance(spec.data, Shared)}
    own = {name: spec for name, spec in specs.items() if name not in owners and not isinstance(spec.data, Shared)}
    if not own:
        raise Rejected
    return own


def _some(choices: Choices, specs: Mapping[str, TensorInput], all_chance: float) -> dict[str, TensorInput]:
    if not specs:
        raise Rejected
    return dict(specs) if choices.chance(all_chance) else dict([choices.pick(list(specs.items()))])


def _with(program: Program, changed: Mapping[str, Any], literals: Mapping[Any, Any] | None = None) -> Program:
    if any(spec.numel > inputs.MOST_ELEMENTS for spec in changed.values()):
        raise Rejected
    changed = with_roles_of(program.calls[0], changed)
    if any(spec.role == PARAMETER and spec.dtype not in DIFFERENTIABLE for spec in state_of(changed).values()):
        raise Rejected
    program = replace(program, calls=({**program.calls[0], **changed},))
    return program.with_literals(literals) if literals else program


def _refilled(choices: Choices, spec: TensorInput, dtype: str) -> TensorInput:
    data = (inputs.weights if spec.role else inputs.data)(choices, dtype, spec.stored, exact=choices.chance(0.5))
    return replace(spec, dtype=dtype, data=data, requires_grad=spec.requires_grad and dtype in DIFFERENTIABLE)


def other_values(choices: Choices, program: Program, options: Options) -> Program:
    specs = _some(choices, _own(program), 0.6)
    return _with(program, {name: _refilled(choices, spec, spec.dtype) for name, spec in specs.items()})


def other_dtype(choices: Choices, program: Program, options: Options) -> Program:
    old = choices.pick(list(_own(program).values())).dtype
    kin = [dtype for dtype in (FLOAT_VALUED if old in FLOAT_VALUED else INTEGERS) if dtype in options.dtypes]
    new = choices.pick(kin if kin and choices.chance(0.6) else options.dtypes)
    specs = _some(choices, {name: spec for name, spec in _own(program).items() if spec.dtype == old}, 0.65)
    casts = {Constant(old): Constant(new)} if choices.chance(0.5) else {}
    return _with(program, {name: _refilled(choices, spec, new) for name, spec in specs.items()}, casts)


def _resized(choices: Choices, program: Program, sizes: Mapping[int, int]) -> Program:
    # A literal may be a size, or half of one, or just a dimension's number.
    halves = {old // 2: new // 2 for old, new in sizes.items() if old % 2 == new % 2 == 0}
    literals = {old: new for old, new in (halves | dict(sizes)).items() if old > 2 or choices.chance(0.5)}
    changed = {name: resized(choices, spec, sizes) for name, spec in _own(program).items()}
    return _with(program, changed, literals if choices.chance(0.75) else {})


def _sizes(program: Program) -> list[int]:
    if not (sizes := sorted({size for spec in _own(program).values() for size in spec.shape})):
        raise Rejected
    return sizes


def other_size(choices: Choices, program: Program, options: Options) -> Program:
    old = choices.pick(_sizes(program))
    return _resized(choices, program, {old: choices.pick((old + 1, 2 * old, old // 2, 1, inputs.size(choices)))})


def equal_sizes(choices: Choices, program: Program, options: Options) -> Program:
    """So that a wrong axis still fits."""
    sizes = _sizes(program)
    common = choices.pick([size for size in sizes if 1 < size <= 8] + [2, 4])
    return _resized(
        choices, program, dict.fromkeys((size for size in sizes if size > 1 or choices.chance(0.5)), common)
    )


def other_rank(choices: Choices, program: Program, options: Options) -> Program:
    """A leading dimension more or fewer, or one that broadcasts."""
    specs, form, extra = _some(choices, _own(program), 0.4), choices.below(3), inputs.size(choices)

    def changed(shape: tuple[int, ...]) -> tuple[int, ...]:
        if form == 0 or not shape:
            return (extra, *shape)
        dim = choices.below(len(shape))
        return shape[1:] if form == 1 else (*shape[:dim], 1, *shape[dim + 1 :])

    shapes = {name: changed(spec.shape) for name, spec in specs.items()}
    if any(len(shape) > 4 or math.prod(shape) > inputs.MOST_ELEMENTS for shape in shapes.values()):
        raise Rejected
    return _with(program, {name: with_shape(choices, specs[name], shape) for name, shape in shapes.items()})


def other_layout(choices: Choices, program: Program, options: Options) -> Program:
    def laid_out(spec: TensorInput) -> TensorInput:
        fresh = inputs.tensor(choices, spec.dtype, spec.shape, choices.chance(0.5), strided=0.85)
        return replace(fresh, requires_grad=spec.requires_grad)

    specs = {name: spec for name, spec in _own(program).items() if options.strided_inputs and not spec.role}
    return _with(program, {name: laid_out(spec) for name, spec in _some(choices, specs, 0.3).items()})


def other_gradients(choices: Choices, program: Program, options: Options) -> Program:
    if not options.gradients or program.has_gradients:
        return program.without_gradients()
    roles = ("", PARAMETER) if options.weight_gradients else ("",)
    floats = {name: spec for name, spec in _own(program).items() if spec.dtype in DIFFERENTIABLE and spec.role in roles}
    return _with(program, {n: replace(spec, requires_grad=True) for n, spec in _some(choices, floats, 0.5).items()})


# edit: weight
INPUT_EDITS: dict[Edit, int] = {
    other_values: 3,
    other_dtype: 5,
    other_size: 3,
    equal_sizes: 4,
    other_rank: 4,
    other_layout: 3,
    other_gradients: 2,
}
