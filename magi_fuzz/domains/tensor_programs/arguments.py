"""Reductions within one step: its op and its arguments."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from magi_fuzz.domains.tensor_programs.order import SIMPLEST_NUMBERS
from magi_fuzz.domains.tensor_programs.steps import with_step
from magi_fuzz.generators.table import GROUPS, OPS, ROW_OF
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.modules.layers import NAME
from magi_fuzz.program.steps import Constant, Ref, Step

_EVERYDAY_OPS = ("operator.add", "operator.mul", "operator.neg", "operator.iadd", "Tensor.add", "Tensor.add_")
_TRIED_FROM_GROUP = 4


def simpler_numbers(number: float | complex) -> Iterator[Any]:
    if isinstance(number, complex):
        yield from (1 + 0j, 0j, 1j, 1 + 1j, complex(number.real))
        return
    if isinstance(number, bool):
        yield True
        return
    kind = type(number)
    yield from map(kind, SIMPLEST_NUMBERS)
    if math.isnan(number):
        yield math.inf
    elif math.isinf(number):
        yield from (abs(number), 1000.0, 0.1)
    else:
        yield from (abs(number), kind(100), kind(float(f"{number:.1g}")), kind(round(number)), kind(number // 2))
        if kind is float:
            yield from (0.5, 0.1, round(number, 1), float(f"{number:.3g}"))


def _simpler_arguments(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for index, item in enumerate(argument):
            yield type(argument)([*argument[:index], *argument[index + 1 :]])
            for simpler in _simpler_arguments(item):
                yield type(argument)([*argument[:index], simpler, *argument[index + 1 :]])
        if len(argument) == 1 and isinstance(argument, tuple):
            yield argument[0]
    elif isinstance(argument, slice):
        parts = (argument.start, argument.stop, argument.step)
        for index, part in enumerate(parts):
            for simpler in () if part is None else (None, *_simpler_arguments(part)):
                yield slice(*(simpler if at == index else kept for at, kept in enumerate(parts)))
    elif isinstance(argument, Constant) and argument.name in DTYPES:
        yield from map(Constant, DTYPES[: DTYPES.index(argument.name)])
    elif isinstance(argument, int | float):
        if isinstance(argument, float) and argument.is_integer():
            yield int(argument)
        yield from simpler_numbers(argument)


def drop_arguments(program: Program) -> Iterator[Program]:
    """x.sum(0, keepdim=True)  ->  x.sum(0)  ->  x.sum();  x + y  ->  x + 1"""
    for index, step in enumerate(program.steps):
        for key in (key for key in step.kwargs if key != NAME):
            yield with_step(program, index, replace(step, kwargs={k: v for k, v in step.kwargs.items() if k != key}))
        if len(step.args) > 1 and not step.op.startswith("operator."):
            yield with_step(program, index, replace(step, args=step.args[:-1]))
        if len(step.args) > 1 and isinstance(step.args[0], Ref) and isinstance(step.args[-1], Ref):
            for number in (1, 2):
                yield with_step(program, index, replace(step, args=(*step.args[:-1], number)))


def simplify_arguments(program: Program) -> Iterator[Program]:
    """x * -1.7  ->  x * 2;  x[1:5:2]  ->  x[1:];  cat([a, b, c])  ->  cat([a, c])"""
    for index, step in enumerate(program.steps):
        for position, argument in enumerate(step.args):
            for simpler in _simpler_arguments(argument):
                args = (*step.args[:position], simpler, *step.args[position + 1 :])
                yield with_step(program, index, replace(step, args=args))
        for key, argument in step.kwargs.items():
            for simpler in _simpler_arguments(argument):
                yield with_step(program, index, replace(step, kwargs={**step.kwargs, key: simpler}))


def _simpler_ops(step: Step) -> Iterator[str]:
    yield from _EVERYDAY_OPS
    if step.op in ROW_OF:
        row = ROW_OF[step.op]
        relatives = [op for op in OPS if op.sampler is row.sampler]
        # Two rows are spelled `x[i]`, and the later one's group has the ops that take an index.
        group = next(op.group for op in reversed(OPS) if op.name == row.name)
        for op in (*GROUPS[group][:_TRIED_FROM_GROUP], *relatives[:_TRIED_FROM_GROUP], row):
            owner = step.op.partition(".")[0]
            spellings = op.in_place_spellings if step.mutates else op.spellings
            yield from spellings if op is row else [s for s in spellings if s.startswith(owner)] or spellings[:1]


def simplify_ops(program: Program) -> Iterator[Program]:
    """torch.sub(x, y)  ->  x + y, so that a fault that any op shows is always shown with the same one"""
    for index, step in enumerate(program.steps):
        for op in () if step.blocks else dict.fromkeys(_simpler_ops(step)):
            operands = step.args[:1]
            for args, kwargs in ((step.args, step.kwargs), (operands, {}), ((*operands, 1), {})):
                changed = Step(op, args, kwargs, step.result)
                if changed.mutates == step.mutates and changed.reads:
                    yield with_step(program, index, changed)


def _as_written(step: Step) -> Iterator[Step]:
    names = (f"{owner}.{step.name.strip('_').replace('to_copy', 'to')}" for owner in ("Tensor", "torch", "F"))
    yield from (replace(step, op=name) for name in names if name in ROW_OF)
    if step.name == "slice" and len(step.args) > 1 and not step.kwargs and type(dim := step.args[1]) is int:
        bounds = slice(*(None if each == sys.maxsize else each for each in (*step.args[2:], None, None, None)[:3]))
        index = (*[slice(None)] * dim, bounds) if dim >= 0 else (..., bounds, *[slice(None)] * (-dim - 1))
        yield Step("operator.getitem", (step.args[0], index), {}, step.result)


def respell_overloads(program: Program) -> Iterator[Program]:
    """torch.ops.aten.sum.dim_IntList(x, [0])  ->  x.sum([0])"""
    for index, step in enumerate(program.steps):
        for written in _as_written(step) if step.op.startswith("torch.ops.aten.") and not step.mutates else ():
            yield with_step(program, index, written)
