"""More calls of one program, at other sizes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice

from magi_fuzz.generators import inputs
from magi_fuzz.generators.choices import Choices, Rejected
from magi_fuzz.program.checked import check_defined, is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Call, Input, TensorInput, dense_strides, row_major
from magi_fuzz.program.modules.source import plain_inputs

_MOST_CALLS = 3


def with_shape(choices: Choices, spec: TensorInput, shape: tuple[int, ...]) -> TensorInput:
    count = math.prod(shape)
    if count > inputs.MOST_ELEMENTS:
        raise Rejected
    strides = row_major(shape)
    if len(shape) == len(spec.shape):
        strides = dense_strides(shape, sorted(range(len(shape)), key=lambda dim: -spec.effective_strides[dim]))
    # The old values again, since they may be indices.
    old = spec.data if isinstance(spec.data, tuple) and count <= EXPLICIT_LIMIT else ()
    data = tuple(islice(cycle(old), count)) or inputs.data(choices, spec.dtype, count, exact=True)
    return replace(spec, shape=shape, data=data, strides=None if strides == row_major(shape) else strides, offset=0)


def resized(choices: Choices, spec: Input, sizes: Mapping[int, int]) -> Input:
    if not isinstance(spec, TensorInput) or not set(spec.shape) & set(sizes):
        return spec
    return with_shape(choices, spec, tuple(sizes.get(size, size) for size in spec.shape))


def with_tokens(choices: Choices, program: Program, tokens: int) -> Program | None:
    """The inputs that lead with the same size as the first matrix get this many rows, if eager accepts that."""
    specs = {name: spec for name, spec in plain_inputs(program.calls[-1]).items() if isinstance(spec, TensorInput)}
    old = next(
        (spec.shape[0] for spec in sorted(specs.values(), key=lambda spec: len(spec.shape) < 2) if spec.shape), 0
    )
    leading = [name for name, spec in specs.items() if spec.shape[:1] == (old,)]
    for names in (leading, [name for name in leading if len(specs[name].shape) > 1], leading[:1]):
        with contextlib.suppress(Rejected):
            rows = {name: with_shape(choices, specs[name], (tokens, *specs[name].shape[1:])) for name in names}
            changed = replace(program, calls=({**program.calls[-1], **rows},))
            for candidate in (changed, changed.with_literals({old: tokens})):
                if is_defined(candidate):
                    return with_other_sizes(choices, candidate) if program.dynamic else candidate
    return None


def _changes(choices: Choices, call: Call) -> Iterator[dict[int, int]]:
    """Equal sizes stay equal, and 0 and 1 stay, as the graph's guards demand. Literals may tie some sizes down."""
    sizes = sorted({size for spec in call.values() if isinstance(spec, TensorInput) for size in spec.shape} - {0, 1})
    step = choices.pick((1, 2, 3))
    yield {size: size + step for size in sizes}
    yield {size: size - 1 for size in sizes if size > 2} if choices.chance(0.5) else {size: 2 * size for size in sizes}
    for size in choices.shuffled(sizes):
        yield {size: choices.pick((size + step, 2 * size))}


def with_other_sizes(choices: Choices, program: Program) -> Program:
    """Adds up to two calls that eager accepts."""
    calls = list(program.calls)
    for sizes in filter(None, _changes(choices, plain_inputs(calls[0]))):
        try:
            call = {name: resized(choices, spec, sizes) for name, spec in calls[0].items()} | program.state
            check_defined(replace(program, calls=(call,)))
        except Exception:
            continue
        if not program.state or call != calls[0]:
            calls.append(call)
        if len(calls) == _MOST_CALLS:
            break
    return replace(program, calls=tuple(calls), dynamic=True)
