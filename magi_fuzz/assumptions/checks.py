"""Which assumptions an input, a call or a whole program breaks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from magi_fuzz import assumptions as names
from magi_fuzz.assumptions import ASSUMPTIONS, CallRanks
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import tensors_in
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.steps import Step, leaves
from magi_fuzz.program.tensors import is_quantised, materialise

# A value is near a limit if so many times as much, or as little, would pass it.
_INTEGER_MARGIN, _FLOAT_MARGIN = 2, 16
# Slices use such numbers to mean "to the end".
_NO_END = 2**62


def _moderate_range(dtype: torch.dtype) -> tuple[float, float]:
    """Of magnitudes other than zero. Quantised values are meant to fill their dtype."""
    if dtype is torch.bool or is_quantised(dtype):
        return 0, math.inf
    if dtype.is_floating_point or dtype.is_complex:
        return torch.finfo(dtype).smallest_normal, torch.finfo(dtype).max / _FLOAT_MARGIN
    return 0, torch.iinfo(dtype).max / _INTEGER_MARGIN


def _magnitudes(value: Tensor | float) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.tensor([abs(value)], dtype=torch.float64)
    return value.detach().abs().double() if value.is_complex() else value.detach().double().abs()


def _broken_by_values(values: Sequence[Any], dtypes: Iterable[torch.dtype]) -> Iterator[str]:
    """Each value is held to the narrowest of the dtypes, to which it may be converted."""
    ranges = [_moderate_range(dtype) for dtype in dtypes] or [(0, math.inf)]
    least, most = max(low for low, _ in ranges), min(high for _, high in ranges)
    for size in map(_magnitudes, values):
        is_finite = size.isfinite()
        if not is_finite.all():
            yield names.FINITE
        if (is_finite & (size > 0) & ((size > most) | (size < least))).any():
            yield names.MODERATE


def _broken_by_form(tensor: Tensor) -> Iterator[str]:
    if not tensor.numel():
        yield names.NONEMPTY
    if not tensor.dim():
        yield names.NO_0D


def _overflows(operands: Sequence[Any], results: Sequence[Tensor]) -> bool:
    """An infinity that comes of a zero, as in `1 / 0`, is none."""
    if not any(_magnitudes(each).isinf().any() for each in results):
        return False
    return all((size.isfinite() & (size > 0)).all() for size in map(_magnitudes, operands))


def _looks_at_values(among: Collection[str]) -> bool:
    return names.FINITE in among or names.MODERATE in among


def broken_by_input(spec: TensorInput, tensor: Tensor, among: Collection[str] = ASSUMPTIONS) -> set[str]:
    is_shared = isinstance(spec.data, Shared)
    truths = {
        names.CONTIGUOUS: not tensor.is_contiguous() or bool(spec.offset),
        names.DISTINCT: is_shared,
        names.NO_GRADIENTS: spec.requires_grad,
    }
    broken = {*filter(truths.get, truths), *_broken_by_form(tensor)}
    if _looks_at_values(among):
        broken.update(_broken_by_values([tensor], [tensor.dtype]))
    return broken.intersection(among)


def _operands(step: Step, values: dict[str, Any]) -> list[Any]:
    given = () if step.blocks else interpreter.evaluate((step.args, tuple(step.kwargs.values())), values)
    return [each for each in leaves(given) if isinstance(each, Tensor | int | float)]


def _call_ranks(step: Step, operands: Sequence[Any]) -> tuple[str, tuple[int, ...]]:
    return ".".join(step.op.split(".")[2:4]), tuple(each.dim() for each in tensors_in(operands))


def broken_by_call(
    step: Step, values: dict[str, Any], result: Any, ranks: CallRanks, among: Collection[str] = ASSUMPTIONS
) -> set[str]:
    """For a step that has just run. `ranks` are those of the examples."""
    operands, results = _operands(step, values), list(tensors_in([result]))
    tensors = list(tensors_in(operands))
    broken = {name for each in results for name in _broken_by_form(each)}
    if len({each.dtype for each in tensors}) > 1:
        broken.add(names.ONE_DTYPE)
    if step.is_custom and (call := _call_ranks(step, operands)) not in ranks and call[0] in dict(ranks):
        broken.add(names.EXAMPLE_RANKS)
    if _looks_at_values(among):
        numbers = [each for each in operands if type(each) is not int or abs(each) < _NO_END]
        computed = [result] if isinstance(result, float) else results
        broken.update(_broken_by_values([*numbers, *computed], {each.dtype for each in (*tensors, *results)}))
        if _overflows(numbers, results):
            broken.add(names.MODERATE)
    return broken.intersection(among)


def _calls(steps: Sequence[Step], values: dict[str, Any]) -> Iterator[tuple[Step, dict[str, Any], Any]]:
    """Runs them. Each block runs once more, since tracing enters them all."""
    for step, result in interpreter.steps_run(steps, values):
        for block in () if step.is_wrapper else step.blocks:
            carried = interpreter.evaluate(step.args[2], values) if block.parameters else ()
            yield from _calls(block.steps, values | dict(zip(block.parameters, carried, strict=True)))
        yield step, values, result


def broken_by(program: Program, ranks: CallRanks, among: Collection[str] = ASSUMPTIONS) -> frozenset[str]:
    """For a valid program."""
    shapes = {tuple(getattr(spec, "shape", ()) for spec in call.values()) for call in program.calls}
    truths = {names.STATIC: program.dynamic or len(shapes) > 1, names.EVAL_MODE: program.is_training}
    broken = set(filter(truths.get, truths))
    for call in program.calls if among else ():
        values = dict(zip(call, materialise(call), strict=True))
        specs = {name: spec for name, spec in call.items() if isinstance(spec, TensorInput)}
        given = [values[name] for name, spec in specs.items() if not spec.role]
        broken.update(*(broken_by_input(spec, values[name], among) for name, spec in specs.items()))
        for step, known, result in _calls(program.steps, values):
            broken |= broken_by_call(step, known, result, ranks, among)
        if any(tensor._version for tensor in given):
            broken.add(names.NO_WRITES)
    return frozenset(broken.intersection(among))


def custom_call_ranks(program: Program) -> CallRanks:
    found = set()
    for call in program.calls if program.has_custom_ops else ():
        for step, values, _ in _calls(program.steps, dict(zip(call, materialise(call), strict=True))):
            found |= {_call_ranks(step, _operands(step, values))} if step.is_custom else set()
    return frozenset(found)
