"""Runs a program eagerly."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from magi_fuzz.program import placement
from magi_fuzz.program.data import Program
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.steps import Block, Constant, Ref, Step

Caller = Callable[[Step, dict[str, Any]], Any]
# Given the operator's name, its operands and its result, it gives the result to go on with.
FloatFilter = Callable[[str, Sequence[float], float], float]
_filters: list[FloatFilter] = []


@contextlib.contextmanager
def floats_filtered_by(change: FloatFilter) -> Iterator[None]:
    """Lets the noise envelope take part in Python's float arithmetic, which no dispatch mode sees."""
    _filters.append(change)
    try:
        yield
    finally:
        _filters.pop()


def filtered_float(function: Any, operands: Sequence[Any], result: float) -> float:
    if _filters and all(isinstance(operand, int | float) for operand in operands):
        return _filters[-1](function.__name__, operands, result)
    return result


def evaluate(argument: Any, values: dict[str, Any]) -> Any:
    kind = type(argument)
    if kind is Ref:
        return values[argument.name]
    if kind is tuple or kind is list:
        return kind([evaluate(item, values) for item in argument])
    if kind is Constant:
        return getattr(torch, argument.name)
    if kind is Block:
        return functools.partial(run_block, argument, values)
    if kind is slice:
        return slice(*evaluate((argument.start, argument.stop, argument.step), values))
    return argument


def call(step: Step, values: dict[str, Any]) -> Any:
    kwargs = {key: evaluate(value, values) for key, value in step.kwargs.items()}
    function, args = resolve(step.op), evaluate(step.args, values)
    result = placement.call(function, args, kwargs, step.is_custom)
    return filtered_float(function, args, result) if type(result) is float else result


def bind(step: Step, result: Any, values: dict[str, Any]) -> None:
    if isinstance(step.result, str):
        values[step.result] = result
    elif step.result is not None:
        values.update(zip(step.result, result, strict=True))


def run_block(block: Block, outer: dict[str, Any], *arguments: Any, call: Caller = call) -> Any:
    values = outer | dict(zip(block.parameters, arguments, strict=True))
    for step in block.steps:
        bind(step, call(step, values), values)
    return values[block.result] if isinstance(block.result, str) else tuple(values[name] for name in block.result)


def steps_run(steps: Sequence[Step], values: dict[str, Any]) -> Iterator[tuple[Step, Any]]:
    """Each step and its result, once that is in `values`. It ends quietly at a step that eager rejects."""
    for step in steps:
        try:
            result = call(step, values)
        except Exception as error:
            placement.require_usable(error)
            return
        bind(step, result, values)
        yield step, result


def run(program: Program, arguments: Sequence[Any]) -> tuple[Any, ...]:
    values = dict(zip(program.parameters, arguments, strict=True))
    for step in program.steps:
        bind(step, call(step, values), values)
    return tuple(values[name] for name in program.outputs)
