"""Goes through the schema of an ATen call, one argument at a time. A pass is most often wrong one argument away."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.choices import Choices, Rejected
from magi_fuzz.generators.resizing import resized, with_shape
from magi_fuzz.generators.schemas import LEFT_ALONE, WORDS
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.inputs import PARAMETER, TensorInput
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.steps import Constant, Ref, Step

# For an optional tensor that a call lacks, such as a bias.
_VECTOR = Ref("vector")


def _other_lists(value: list[Any]) -> list[Any]:
    if sorted(value, key=repr) == list(range(len(value))) and len(value) > 1:
        return [sorted(value), value[1:] + value[:1], [dim - len(value) for dim in value]]
    return [value[::-1], value[:1], value[1:], []]


def _other_values(parameter: Any, value: Any) -> list[Any]:
    kind = str(parameter.real_type)
    absent = [None] if kind.startswith("Optional") else []
    if kind == "Optional[Tensor]":
        return [_VECTOR if value is None else None]
    if "ScalarType" in kind:
        return [*absent, *map(Constant, ("float64", "float32", "float16", "bfloat16"))]
    if "MemoryFormat" in kind:
        return [*absent, Constant("channels_last"), Constant("contiguous_format")]
    if "List" in kind:
        dims = [[0], [-1]] if "dim" in parameter.name else []
        return [*absent, *dims, *(_other_lists(list(value)) if isinstance(value, list | tuple) else ())]
    if "str" in kind:
        return [*absent, *WORDS.get(parameter.name, ())]
    if "bool" in kind:
        return [*absent, not value]
    if "float" in kind or "number" in kind:
        return [*absent, 2, 0, 0.5]
    return [*absent, 0, -1, 1, 2] if "int" in kind.lower() else absent


def _other_calls(step: Step) -> list[list[Step]]:
    """For each parameter, the call with each other value of it."""
    found = []
    for at, parameter in enumerate(resolve(step.op)._schema.arguments):  # type: ignore[attr-defined]
        name, is_positional = parameter.name, at < len(step.args)
        value = step.args[at] if is_positional else step.kwargs.get(name, parameter.default_value)
        others = [each for each in _other_values(parameter, value) if repr(each) != repr(value)]
        found.append(
            [
                replace(step, args=(*step.args[:at], each, *step.args[at + 1 :]))
                if is_positional
                else replace(step, kwargs={**step.kwargs, name: each})
                for each in ([] if name in LEFT_ALONE else others)
            ]
        )
    return found


def _reshaped(choices: Choices, program: Program) -> Iterator[Program]:
    """With all sizes equal, so that a wrong axis still fits, and then with every input a vector, or a number."""
    for rank in (None, 1, 0):
        with contextlib.suppress(Rejected):
            specs = {name: spec for name, spec in program.calls[0].items() if isinstance(spec, TensorInput)}
            changed = {name: with_shape(choices, spec, (2,) * len(spec.shape[:rank])) for name, spec in specs.items()}
            yield replace(program, calls=({**program.calls[0], **changed},))


def squared(choices: Choices, program: Program) -> Iterator[Program]:
    """With every size above 1 as the last one is."""
    sizes = [size for spec in program.tensor_inputs for size in spec.shape if size > 1]
    common = dict.fromkeys(sizes, sizes[-1] if sizes and sizes[-1] <= 8 else 2)
    with contextlib.suppress(Rejected):
        call = {name: resized(choices, spec, common) for name, spec in program.calls[0].items()}
        yield from [replace(program, calls=(call,))] if len(set(sizes)) > 1 else []


def enlarged(choices: Choices, program: Program) -> Iterator[Program]:
    """With each size three times as large, in the literals too or not."""
    sizes = {size: 3 * size for spec in program.tensor_inputs for size in spec.shape if size}
    with contextlib.suppress(Rejected):
        call = {name: resized(choices, spec, sizes) for name, spec in program.calls[0].items()}
        if all(getattr(spec, "numel", 0) <= 1000 for spec in call.values()):
            yield (larger := replace(program, calls=(call,))).with_literals({n: 3 * n for n in sizes if n > 1})
            yield larger


def _with_vector(choices: Choices, program: Program) -> Iterator[Program]:
    """Of each size that an input has."""
    for dtype, size in dict.fromkeys((spec.dtype, size) for spec in program.tensor_inputs for size in spec.shape):
        role = PARAMETER if program.is_module and dtype in DIFFERENTIABLE else ""
        spec = TensorInput(dtype, (size,), inputs.weights(choices, dtype, size, exact=True), role=role)
        yield replace(program, calls=({**program.calls[0], _VECTOR.name: spec},))


def swept(choices: Choices, program: Program, positions: list[int]) -> Iterator[Program]:
    """Programs that differ in one argument of one of these steps, which are ATen overloads.

    Every argument gets a first other value before any gets a second.
    """
    shapes = [program, *_reshaped(choices, program)]

    def with_call(at: int, step: Step, among: list[Program]) -> Program | None:
        if _VECTOR.name in step.reads:
            among = [given for each in among for given in _with_vector(choices, each)]
        changed = (replace(each, steps=(*each.steps[:at], step, *each.steps[at + 1 :])) for each in among)
        return next(filter(is_defined, changed), None)

    calls = [[(at, each) for each in row] for at in positions for row in _other_calls(program.steps[at])]
    in_turn = [each for turn in itertools.zip_longest(*calls) for each in turn if each]
    yield from filter(None, (with_call(at, step, shapes) for at, step in in_turn))
    for shaped in shapes[1:]:
        fitting = (with_call(at, step, [shaped]) for at, step in in_turn)
        yield from filter(None, [shaped if is_defined(shaped) else next(filter(None, fitting), None)])
