"""Reductions over the inputs of one call: ranks, sizes, layouts, dtypes and values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.domains.tensor_programs.arguments import simpler_numbers
from magi_fuzz.domains.tensor_programs.steps import without_unused_inputs
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE, DTYPE_INFO, DTYPES, FLOAT_VALUED
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Fill, Input, Shared, TensorInput, row_major, with_roles_of
from magi_fuzz.program.steps import Constant, Ref
from magi_fuzz.program.tensors import as_input, materialise, storage_of

_EDITED_ONE_BY_ONE = 12
_ONE_DIM_FEWER = {1: 0, 2: 1, 3: 2, 4: 3, -2: -1, -3: -2, -4: -3}


def _specs(program: Program) -> dict[str, TensorInput]:
    return {name: spec for name, spec in program.calls[-1].items() if isinstance(spec, TensorInput)}


def _tensors(program: Program) -> dict[str, Tensor]:
    arguments = zip(program.parameters, materialise(program.calls[-1]), strict=True)
    return {name: value for name, value in arguments if isinstance(value, Tensor)}


def _with(program: Program, changed: Mapping[str, Input]) -> Program:
    return replace(program, calls=({**program.calls[-1], **with_roles_of(program.calls[-1], changed)},))


def _dense(spec: TensorInput, tensor: Tensor, keep_order: bool) -> TensorInput:
    dense = as_input(tensor, keep_order)
    if isinstance(spec.data, Fill) and tensor.numel() > EXPLICIT_LIMIT:
        return replace(dense, data=replace(spec.data, count=tensor.numel()))
    return dense


def _viewed(program: Program, views: Mapping[str, Tensor]) -> Iterator[Program]:
    """Inputs become views of themselves: first as dense copies, then in their old storage."""
    specs = _specs(program)
    yield _with(program, {name: _dense(specs[name], view, not specs[name].role) for name, view in views.items()})
    if not all(spec.is_compact for spec in specs.values()):
        layouts = {
            name: replace(
                specs[name], shape=tuple(view.shape), strides=view.stride(), offset=int(view.storage_offset())
            )
            for name, view in views.items()
        }
        yield _with(program, layouts)


def _clipped(tensor: Tensor, old: int, start: int, length: int) -> Tensor:
    return tensor[tuple(slice(start, start + length) if size == old else slice(None) for size in tensor.shape)]


def _groups(names: list[str]) -> list[list[str]]:
    """All together, then each alone."""
    singles = [[name] for name in names]
    return [names, *singles] if len(names) > 1 else singles


def lower_ranks(program: Program) -> Iterator[Program]:
    """x: [2, 3]  ->  x[0]: [3]"""
    tensors = _tensors(program)
    for names in _groups([name for name, tensor in tensors.items() if tensor.dim() and tensor.numel()]):
        for end in (0, -1):
            yield from _viewed(program, {name: tensors[name][(end,) * tensors[name].dim()] for name in names})
        for back in range(max(tensors[name].dim() for name in names), 0, -1):
            for end in (0, -1):
                deep = [name for name in names if tensors[name].dim() >= back]
                for smaller in _viewed(program, {name: tensors[name].select(-back, end) for name in deep}):
                    yield smaller
                    yield smaller.with_literals(_ONE_DIM_FEWER)


def shorten_sizes(program: Program) -> Iterator[Program]:
    """x: [5, 3], y: [5]  ->  x: [2, 3], y: [2], in literals too"""
    tensors = _tensors(program)
    for old in sorted({size for tensor in tensors.values() for size in tensor.shape if size > 1}, reverse=True):
        for length in sorted({1, 2, old // 2, old * 3 // 4, old - 1} & set(range(1, old))):
            for start in dict.fromkeys((0, old - length, (old - length) // 2)):
                views = {n: _clipped(t, old, start, length) for n, t in tensors.items() if old in t.shape}
                for smaller in _viewed(program, views):
                    yield smaller
                    yield smaller.with_literals({old: length})
                    if old % 2 == length % 2 == 0:
                        yield smaller.with_literals({old: length, old // 2: length // 2})
                    yield with_indices_below(smaller, length)
    for name, tensor in tensors.items():
        for dim, size in enumerate(tensor.shape):
            for start, length in dict.fromkeys([(0, 1), (size - 1, 1), (0, 2), (0, size - 1), (1, size - 1)]):
                if 0 < length < size:
                    yield from _viewed(program, {name: tensor.narrow(dim, start, length)})


def drop_pieces(program: Program) -> Iterator[Program]:
    """a, b, c = x.split(1); cat([c, b, a])  ->  a, b = x.split(1); cat([b, a]), with a shorter x"""
    for split in (step for step in program.steps if len(step.defines) > 2):
        last = Ref(split.defines[-1])

        def without(argument: Any, last: Ref = last) -> Any:
            return (
                type(argument)(each for each in argument if each != last)
                if type(argument) in (list, tuple)
                else argument
            )

        steps = [
            replace(step, result=step.defines[:-1])
            if step is split
            else replace(step, args=tuple(map(without, step.args)))
            for step in program.steps
        ]
        yield from shorten_sizes(replace(program, steps=tuple(steps)))


def with_indices_below(program: Program, limit: int) -> Program:
    changed = {
        name: replace(spec, data=tuple(value % limit for value in spec.data))
        for name, spec in _specs(program).items()
        if spec.dtype == "int64" and isinstance(spec.data, tuple)
    }
    return _with(program, changed)


def fill_empty(program: Program) -> Iterator[Program]:
    """x: [0, 3]  ->  x: [1, 1]"""
    empty = {name: spec for name, spec in _specs(program).items() if not spec.numel}
    for names in _groups(list(empty)):
        for ranked in (False, True):
            shapes = {name: (1,) * len(empty[name].shape) if ranked else () for name in names}
            ones = {name: torch.ones(shapes[name], dtype=getattr(torch, empty[name].dtype)) for name in names}
            yield _with(program, {name: as_input(tensor) for name, tensor in ones.items()})


def plain_layouts(program: Program) -> Iterator[Program]:
    """Strided, shared or requiring a gradient  ->  none of those"""
    specs, tensors = _specs(program), _tensors(program)
    for names in _groups([name for name, spec in specs.items() if spec.requires_grad]):
        yield _with(program, {name: replace(specs[name], requires_grad=False) for name in names})
    for names in _groups([name for name, spec in specs.items() if not spec.is_compact]):
        for keep_order in (False, True):
            dense = {name: _dense(specs[name], tensors[name], keep_order) for name in names}
            yield without_unused_inputs(_with(program, dense))
    for name, spec in specs.items():
        if spec.strides == row_major(spec.shape):
            yield _with(program, {name: replace(spec, strides=None)})


def trim_storages(program: Program) -> Iterator[Program]:
    """x = y = storage[19], of 80 elements  ->  x = y = storage[0], of 1; or with one spare element at an end"""
    specs = _specs(program)
    for name, owner in specs.items():
        if isinstance(owner.data, Shared):
            continue
        views = {other: spec for other, spec in specs.items() if other == name or spec.data == Shared(name)}
        values = tuple(storage_of(owner, {}).tolist()) if owner.stored > max(owner.reach - owner.offset, 1) else ()
        first, end = min(spec.offset for spec in views.values()), max(spec.reach for spec in views.values())
        for start, stop in ((first, end), (first, end + 1), (max(first - 1, 0), end)):
            if stop - start < min(len(values), EXPLICIT_LIMIT):
                moved = {other: replace(spec, offset=spec.offset - start) for other, spec in views.items()}
                yield _with(program, moved | {name: replace(moved[name], data=values[start:stop])})


def _retyped(spec: TensorInput, dtype: str) -> TensorInput:
    data = spec.data
    if isinstance(data, tuple):
        kind = DTYPE_INFO[dtype].kind
        data = tuple(kind(x if kind is float or math.isfinite(x) else 1) for x in (each.real for each in data))
    return replace(spec, dtype=dtype, data=data, requires_grad=spec.requires_grad and dtype in DIFFERENTIABLE)


def simpler_dtypes(program: Program) -> Iterator[Program]:
    """bfloat16  ->  float32, in casts too"""
    specs = _specs(program)
    for old in dict.fromkeys(spec.dtype for spec in specs.values()):
        for names in _groups([name for name, spec in specs.items() if spec.dtype == old]):
            for new in DTYPES[: DTYPES.index(old)]:
                changed = _with(program, {name: _retyped(specs[name], new) for name in names})
                yield changed
                yield changed.with_literals({Constant(old): Constant(new)})


def simpler_values(program: Program) -> Iterator[Program]:
    """[-2.37, 0.81]  ->  [1.0, 2.0]"""
    for name, spec in _specs(program).items():
        if isinstance(spec.data, Shared):
            continue
        if spec.stored > EXPLICIT_LIMIT:
            for limits in ((1, 1), (0, 1), (-4, 4), (-1024, 1024, 1024)):
                yield _with(program, {name: replace(spec, data=Fill(spec.stored, 0, *limits))})
            continue
        kind = DTYPE_INFO[spec.dtype].kind
        data = spec.data if isinstance(spec.data, tuple) else ()
        patterns = [(1,) * spec.stored, (0,) * spec.stored, (2,) * spec.stored, range(1, spec.stored + 1)]
        rounded = [round(value.real) if math.isfinite(value.real) else value for value in data]
        for values in (*patterns, *([rounded] if data else [])):
            yield _with(program, {name: replace(spec, data=tuple(map(kind, values)))})
        for index, value in enumerate(data if len(data) <= _EDITED_ONE_BY_ONE else ()):
            for simpler in simpler_numbers(value):
                yield _with(program, {name: replace(spec, data=(*data[:index], simpler, *data[index + 1 :]))})


def simpler_scalars(program: Program) -> Iterator[Program]:
    """s = -1.7  ->  s = 2.0"""
    for name, value in program.calls[-1].items():
        for simpler in () if isinstance(value, TensorInput) else simpler_numbers(value):
            yield _with(program, {name: simpler})


def other_values(program: Program) -> Iterator[Program]:
    """[1.0, 1.0]  ->  [-3.0, 5.0], which is no simpler, but shows a wrong value where the first hid it"""
    floats = {n: s for n, s in _specs(program).items() if s.dtype in FLOAT_VALUED and isinstance(s.data, tuple)}
    for turn in range(2):
        numbers = itertools.islice(itertools.cycle((-3.0, 5.0, -7.0, 4.0)), turn, None)
        changed = {n: replace(s, data=tuple(itertools.islice(numbers, s.stored))) for n, s in floats.items()}
        yield _with(program, changed)
