"""Shapes, values and memory layouts for new inputs."""

from __future__ import annotations

import math
import random
from dataclasses import replace
from typing import Any

from magi_fuzz.generators.choices import Choices
from magi_fuzz.program.dtypes import DTYPE_INFO, Dtype
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Fill, Scalar, TensorInput, dense_strides, row_major

Shape = tuple[int, ...]

ANY_RANK = range(5)
MOST_ELEMENTS = 1 << 19
_SIZES = (2, 3, 4, 1, 2, 3, 4, 2, 3, 4, 1, 5, 6, 8)
# Either side of where Triton kernels change: a warp, a block, the largest persistent reduction, a split reduction.
BOUNDARY_SIZES = (17, 31, 32, 33, 63, 65, 127, 129, 255, 257, 1023, 1024, 1025, 2049, 4097, 8193, 32769, 70001)

_VECTOR_SIZES = (16, 8, 16, 32, 64, 9, 17)
_EXACT_FLOATS = (1.0, 2.0, 0.0, -1.0, 3.0, -2.0, 4.0, -3.0, 0.5, -0.5, 1.5, 5.0, -4.0, 0.25, -2.5, 6.0)


def size(choices: Choices) -> int:
    return 0 if choices.chance(0.015) else choices.pick(_SIZES)


def shape(choices: Choices, ranks: range, large: bool) -> Shape:
    rank = choices.weighted(ranks, [(2, 7, 12, 5, 2)[rank] for rank in ranks])
    sizes = [size(choices)] * rank if choices.chance(0.2) else [size(choices) for _ in range(rank)]
    while math.prod(sizes) > EXPLICIT_LIMIT // 2:
        sizes[sizes.index(max(sizes))] //= 2
    if large and rank:
        sizes = [min(length, 3) for length in sizes]
        long = choices.pick(BOUNDARY_SIZES)
        if rank > 1 and long < 300 and choices.chance(0.5):
            sizes[choices.below(rank)] = choices.pick(BOUNDARY_SIZES[:8])
        if long > 5000:
            sizes = [min(length, 2 if dim < 2 else 1) for dim, length in enumerate(sizes)]
        sizes[choices.below(rank)] = long
    return tuple(sizes)


def special_size(choices: Choices) -> int:
    """One for which compilers have code of their own: 1, or a CPU's vector."""
    return 1 if choices.chance(0.6) else choices.pick(_VECTOR_SIZES)


def vectorised(choices: Choices, sizes: Shape) -> Shape:
    """With one size that fills a CPU's vector for some dtype, or just overfills it."""
    wide = choices.below(len(sizes))
    return tuple(choices.pick(_VECTOR_SIZES) if dim == wide else min(size, 2) for dim, size in enumerate(sizes))


def _floats(draw: random.Random, dtype: Dtype, count: int, exact: bool) -> list[Scalar]:
    values: list[Scalar]
    if exact:
        values = list(draw.choices(_EXACT_FLOATS, k=count))
    else:
        scale = draw.choice((1e3, 1e3, 1e3, 1e3, 1e3, 1e2, 1e1, 1e6))
        values = [int(draw.random() * 6000 - 3000) / scale for _ in range(count)]
    style = draw.random()
    if style < 0.12:
        odd = dtype.specials if style < 0.09 or exact else (dtype.highest, dtype.lowest, 1 / dtype.highest, 300.0, 1e4)
        values = [float(draw.choice(odd)) if draw.random() < 0.4 else value for value in values]
    elif style < 0.25:
        values = [abs(value) or 1.0 for value in values]
    return values


def _integers(draw: random.Random, dtype: Dtype, count: int) -> list[Scalar]:
    low, high = int(dtype.lowest), int(dtype.highest)
    style = draw.random()
    if style < 0.2:
        return list(draw.choices((high, low, high - 1, low + 1, high // 2 + 2, 100, 1, 0), k=count))
    if style < 0.35:
        return list(draw.choices(range(max(low, -120), 121), k=count))
    return list(draw.choices(range(1 if style < 0.6 else max(low, -4), 7), k=count))


def data(choices: Choices, dtype: str, count: int, exact: bool) -> tuple[Any, ...] | Fill:
    # One choice for a whole tensor: a choice for each element would swamp Hypothesis.
    seed, info = choices.below(1 << 20), DTYPE_INFO[dtype]
    if count > EXPLICIT_LIMIT:
        if info.kind is float:
            return Fill(count, seed, -4, 4) if exact else Fill(count, seed, -3000, 3000, 1000)
        return Fill(count, seed, int(max(info.lowest, -9)), int(min(info.highest, 9)))
    draw = random.Random(seed)
    if info.kind is bool:
        return tuple(draw.choices((True, False), k=count))
    if info.kind is complex:
        return tuple(map(complex, _floats(draw, info, count, exact), _floats(draw, info, count, exact)))
    return tuple(_floats(draw, info, count, exact) if info.kind is float else _integers(draw, info, count))


def weights(choices: Choices, dtype: str, count: int, exact: bool) -> tuple[Scalar, ...] | Fill:
    """Finite and moderate, as trained ones are."""
    values = data(choices, dtype, count, exact)
    if isinstance(values, Fill) or DTYPE_INFO[dtype].kind is not float:
        return values
    return tuple(value + 0.0 if value == 0 or 1e-4 < abs(value) < 100 else 2.0 for value in values)


def often_channels_last(choices: Choices, spec: TensorInput) -> TensorInput:
    """Images are often laid out so, and kernels have code of their own for it."""
    if len(spec.shape) < 4 or not (spec.is_compact and choices.chance(0.3)):
        return spec
    return replace(spec, strides=dense_strides(spec.shape, (0, *range(2, len(spec.shape)), 1)))


def tensor(choices: Choices, dtype: str, sizes: Shape, exact: bool, strided: float) -> TensorInput:
    """Mostly contiguous; otherwise permuted, with gaps, at an offset, or broadcast."""
    spec = TensorInput(dtype, sizes, ())
    count = spec.numel
    if count > 1 and choices.chance(strided):
        order = choices.shuffled(range(len(sizes))) if choices.chance(0.7) else list(range(len(sizes)))
        strides = list(dense_strides(sizes, order))
        if choices.chance(0.3):
            strides = [2 * stride for stride in strides]
        elif choices.chance(0.15):
            strides[choices.below(len(sizes))] = 0
        offset = choices.pick((0, 0, 0, 1, 3))
        spec = replace(spec, strides=None if tuple(strides) == row_major(sizes) else tuple(strides), offset=offset)
        count = spec.reach
    return TensorInput(dtype, sizes, data(choices, dtype, count, exact), spec.strides, spec.offset)
