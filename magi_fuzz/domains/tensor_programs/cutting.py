"""Cuts a model down to runs of a few steps with small sizes. Its layers repeat, so few such runs cover it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from magi_fuzz.domains.tensor_programs.inputs import with_indices_below
from magi_fuzz.domains.tensor_programs.steps import Results, part_of
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Fill, Input, Shared, TensorInput, dense_strides, row_major
from magi_fuzz.program.tensors import as_input, materialise

# In steps. Windows overlap by half, so one of them holds any pattern that is up to half as long.
WIDTH = 40
_MANY_ELEMENTS = 1 << 16
# A step repeats an earlier one if so many steps up to it do.
_CONTEXT = 8
_SMALL, _FACTORS = 8, (64, 32, 16, 8, 4, 3, 2, 5)
# For a size that no other depends on, such as that of a vocabulary. It is unlike the others.
_LONE_SIZE = 7


def elements_of(program: Program) -> int:
    return sum(spec.numel for spec in program.calls[-1].values() if isinstance(spec, TensorInput))


def is_large(program: Program) -> bool:
    return len(program.steps) > WIDTH or elements_of(program) > _MANY_ELEMENTS


def _clipped(spec: Input, sizes: Mapping[int, int]) -> Input:
    if not isinstance(spec, TensorInput) or isinstance(spec.data, Shared) or not sizes.keys() & {*spec.shape}:
        return spec
    shape = tuple(sizes.get(size, size) for size in spec.shape)
    if isinstance(spec.data, Fill):
        old = spec.effective_strides
        strides = dense_strides(shape, sorted(range(len(shape)), key=lambda dim: -old[dim]))
        data = replace(spec.data, count=math.prod(shape))
        spec = replace(spec, shape=shape, data=data, strides=None if strides == row_major(shape) else strides, offset=0)
        if spec.numel > EXPLICIT_LIMIT:
            return spec
    (tensor,) = materialise({"x": spec})
    corner = as_input(tensor[tuple(map(slice, shape))], keep_order=not spec.role)
    return replace(corner, role=spec.role, attribute=spec.attribute)


def _size_maps(program: Program) -> Iterator[dict[int, int]]:
    """Sizes that are products of one another can only shrink together."""
    sizes = {size for spec in program.tensor_inputs for size in spec.shape if size > _SMALL}
    literals = {leaf for step in program.steps for leaf in step.leaves() if type(leaf) is int}
    related = sizes | {each for each in literals if _SMALL < abs(each) <= _MANY_ELEMENTS}
    lone = [{size: _LONE_SIZE} for size in sorted(sizes, reverse=True)]
    yield from lone[:1]
    for factor in _FACTORS:
        family = {size: size // factor for size in related if size % factor == 0 and abs(size) >= 2 * factor}
        yield from [family] if family.keys() & sizes else []
    yield from lone[1:]


def _smaller(program: Program) -> Iterator[Program]:
    for sizes in _size_maps(program):
        call = {name: _clipped(spec, sizes) for name, spec in program.calls[0].items()}
        resized = replace(program, calls=(call,)).with_literals(sizes)
        yield resized
        if any(spec.dtype == "int64" for spec in resized.tensor_inputs):
            yield with_indices_below(resized, min(map(abs, sizes.values())))


def downsized(program: Program) -> Program:
    """For a program with one call."""
    while smaller := next(filter(is_defined, _smaller(program)), None):
        program = smaller
    return program


class Windows:
    """Runs of a program's steps, as programs. Making it runs the program once."""

    def __init__(self, program: Program) -> None:
        self._program, self._results = replace(program, dynamic=False), Results(program)

    def covering(self, width: int = WIDTH) -> Iterator[range]:
        """Every step that does not repeat an earlier one, with the steps around it."""
        steps, seen = self._program.steps, set()
        calls = [(step.op, [leaf for leaf in step.leaves() if isinstance(leaf, int | float)]) for step in steps]
        novel = set()
        for at in range(len(steps)):
            if (context := repr(calls[max(at + 1 - _CONTEXT, 0) : at + 1])) not in seen:
                seen.add(context)
                novel.add(at)
        for start in range(0, max(len(steps) - width // 2, 1), width // 2):
            if not novel.isdisjoint(window := range(start, min(start + width, len(steps)))):
                yield window

    def part(self, window: range) -> Program:
        """It also returns what later steps use, since a pass may count a value's users."""
        program = self._program
        later = {name for step in program.steps[window.stop :] for name in step.reads} | {*program.outputs}
        return part_of(program, self._results, range(max(window.start, 0), min(window.stop, len(program.steps))), later)


def to_windows(program: Program) -> Iterator[Program]:
    """A window in which the pass does not fire costs little to try. Those with small sizes come first."""
    if is_large(program):
        windows = Windows(program)
        parts = list(map(windows.part, windows.covering()))
        yield from map(downsized, parts)
        yield from parts
