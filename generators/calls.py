"""Gives a program Python arguments, and more calls, which the same compiled program must get right."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.choices import Choices
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import FLOAT_VALUED
from magi_fuzz.program.inputs import Call, Input, Shared, TensorInput
from magi_fuzz.program.steps import Ref, Step

_FLOATS = (0.5, 2.0, 1.0, 0.0, -1.5, 3.0, 0.25, 9.0)


def _with_one_argument(choices: Choices, program: Program) -> Program:
    """x * 2.5  ->  x * s, or x * (s + 0.5), where s may be an argument that the program already has"""
    places = [
        (index, position, leaf)
        for index, step in enumerate(program.steps)
        for position, leaf in enumerate(step.leaves())
        if type(leaf) in (int, float) and not (step.blocks or step.is_layer) and step.op != "torch.tensor"
    ]
    if not places:
        return program
    index, position, number = choices.weighted(places, [6 if type(place[2]) is float else 1 for place in places])
    (call,) = program.calls
    alike = [name for name, value in call.items() if type(value) is type(number)]
    name = choices.pick(alike) if alike and choices.chance(0.5) else f"s{len(call)}"
    used, before = Ref(name), []
    if choices.chance(0.35):
        used, shift = Ref(f"t{len(program.steps)}"), type(number)(1)
        before, number = [Step("operator.add", (Ref(name), shift), {}, used.name)], number - shift
    step, counter = program.steps[index], itertools.count()

    def swapped(leaf: Any) -> Any:
        return used if next(counter) == position else leaf

    args, values = Step(step.op, (step.args, tuple(step.kwargs.values()))).map_leaves(swapped).args
    step = Step(step.op, args, dict(zip(step.kwargs, values, strict=True)), step.result)
    steps = (*program.steps[:index], *before, step, *program.steps[index + 1 :])
    return replace(program, calls=({**call, name: call.get(name, number)},), steps=steps)


def with_scalar_arguments(choices: Choices, program: Program) -> Program:
    """For a program of one call."""
    for _ in range(choices.pick((1, 2, 3))):
        if is_defined(changed := _with_one_argument(choices, program)):
            program = changed
    return program


def _other_number(choices: Choices, value: Input) -> Input:
    if type(value) is int:
        return value + choices.pick((1, -1, 2, -2, 0))
    return choices.pick(_FLOATS) if type(value) is float else value


def _other_values(choices: Choices, spec: Input) -> Input:
    # Integers may be indices or bounds.
    if not isinstance(spec, TensorInput) or spec.dtype not in FLOAT_VALUED or not spec.stored or spec.role:
        return spec
    return replace(spec, data=inputs.data(choices, spec.dtype, spec.stored, exact=True))


def _apart(call: Mapping[str, Any]) -> Call:
    """With the same layouts, and no storage shared."""
    sharers = {name: spec for name, spec in call.items() if isinstance(getattr(spec, "data", None), Shared)}
    return {**call, **{name: replace(spec, data=call[spec.data.name].data) for name, spec in sharers.items()}}


def with_more_calls(choices: Choices, program: Program) -> Program:
    """Up to three in all, each with other numbers and values. The first may lack the sharing that the others have."""
    calls = [*program.calls, *program.calls[-1:] * (3 - len(program.calls))]
    changes: tuple[Callable[[Choices, Input], Input], ...] = (_other_number, _other_values)
    for index, change in itertools.product((1, 2), changes):
        call = {name: change(choices, spec) for name, spec in calls[index].items()}
        if is_defined(replace(program, calls=(call,))):
            calls[index] = call
    if choices.chance(0.4) and is_defined(replace(program, calls=(apart := _apart(calls[0]),))):
        calls[0] = apart
    return replace(program, calls=tuple(calls))
