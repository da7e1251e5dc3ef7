"""The one definition of "simpler"."""

from __future__ import annotations

import math
from typing import Any

from magi_fuzz.domains.tensor_programs.state import lines_of_state
from magi_fuzz.generators.table import RANK_OF
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Fill, Shared, TensorInput
from magi_fuzz.program.steps import Constant, Ref

SIMPLEST_NUMBERS = (1, 0, 2, -1, 3)


def _number_cost(number: float | complex) -> float:
    if isinstance(number, complex):
        return _number_cost(number.real) + (_number_cost(number.imag) + 1 if number.imag else 0)
    if not math.isfinite(number):
        return 100 + math.isnan(number)
    if number == 0 and math.copysign(1, number) < 0:
        return 50
    if number in SIMPLEST_NUMBERS:
        return SIMPLEST_NUMBERS.index(number)
    digits = 0 if number == int(number) else len(repr(number))
    return 5 + digits + min(math.log2(1 + abs(number)), 60) + (number < 0) / 2


def _argument_cost(leaf: Any) -> float:
    if isinstance(leaf, Constant):
        return 1 + (DTYPES.index(leaf.name) if leaf.name in DTYPES else 0)
    if isinstance(leaf, int | float):
        return 1 + _number_cost(leaf) + isinstance(leaf, float) / 4
    return 0.5 if leaf is None else 8 if isinstance(leaf, Ref) else 1


def _data_cost(spec: TensorInput) -> float:
    if isinstance(spec.data, Fill):
        return 200 * spec.data.count + spec.data.high - spec.data.low
    if spec.stored > EXPLICIT_LIMIT:  # worse than any fill, which a case file can hold in a line
        return 1e6 * spec.stored
    return 0 if isinstance(spec.data, Shared) else sum(map(_number_cost, spec.data))


def complexity(program: Program) -> tuple[float, ...]:
    tensors, steps = program.tensor_inputs, program.all_steps
    return (
        len(steps),
        len(program.calls) + program.dynamic,
        # A program that returns one result reads better than one that returns nothing.
        len(program.outputs) + sum(name in program.parameters for name in program.outputs) * 2 or 1.5,
        len(program.parameters),
        sum(step.mutates for step in steps) + sum(len(step.kwargs) for step in steps),
        lines_of_state(program),
        sum(spec.requires_grad + isinstance(spec.data, Shared) for spec in tensors),
        sum(spec.numel or 2.5 for spec in tensors),
        sum(len(spec.shape) for spec in tensors),
        sum(spec.stored + (not spec.is_compact) for spec in tensors),
        sum(DTYPES.index(spec.dtype) for spec in tensors),
        sum(RANK_OF.get(step.op, len(RANK_OF)) for step in steps),
        sum(_argument_cost(leaf) for step in steps for leaf in step.leaves()),
        sum(map(_data_cost, tensors)),
        sum(_number_cost(each) for call in program.calls for each in call.values() if isinstance(each, int | float)),
    )
