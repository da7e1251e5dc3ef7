"""Reductions and scans as trees of the kernel's own combining function.

The stock interpreter swaps in NumPy's reductions, which treat NaN and bfloat16 differently, or else makes one Python
call for each element.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from .blocks import Array, tensor_of


def reduce(input: Any, axis: Any, combine_fn: Callable[..., Any], keep_dims: Any = False) -> Any:
    tensors = _as_sequence(input)
    axis = tl.core._unwrap_if_constexpr(axis)
    rank = len(tensors[0].shape)
    blocks = [each.handle.data.ravel() if axis is None else np.moveaxis(each.handle.data, axis, 0) for each in tensors]
    while len(blocks[0]) > 1:  # every extent is a power of two
        blocks = _combine(combine_fn, tensors, [block[0::2] for block in blocks], [block[1::2] for block in blocks])
    blocks = [block[0, ...] for block in blocks]
    if keep_dims:
        blocks = [np.expand_dims(block, tuple(range(rank)) if axis is None else axis) for block in blocks]
    return _like(input, blocks)


def scan(input: Any, axis: Any, combine_fn: Callable[..., Any], reverse: Any = False) -> Any:
    tensors = _as_sequence(input)
    axis = tl.core._unwrap_if_constexpr(axis)
    direction = -1 if reverse else 1
    blocks = [np.moveaxis(tensor.handle.data, axis, 0)[::direction] for tensor in tensors]
    distance = 1
    while distance < len(blocks[0]):
        # Rolled rather than sliced, since a block's extent must stay a power of two.
        combined = _combine(combine_fn, tensors, [np.roll(block, distance, 0) for block in blocks], blocks)
        blocks = [np.concatenate([old[:distance], new[distance:]]) for old, new in zip(blocks, combined, strict=True)]
        distance *= 2
    return _like(input, [np.moveaxis(block[::direction], 0, axis) for block in blocks])


def _combine(function: Any, tensors: Sequence[Any], left: list[Array], right: list[Array]) -> list[Array]:
    pairs = zip([*left, *right], [*tensors, *tensors], strict=True)
    results = function(*(tensor_of(block.ravel(), tensor.dtype) for block, tensor in pairs))
    return [result.handle.data.reshape(left[0].shape) for result in _as_sequence(results)]


def _as_sequence(value: Any) -> Sequence[Any]:
    return [value] if isinstance(value, tl.tensor) else list(value)


def _like(input: Any, blocks: list[Array]) -> Any:
    results = tuple(tensor_of(block, tensor.dtype) for block, tensor in zip(blocks, _as_sequence(input), strict=True))
    return results[0] if isinstance(input, tl.tensor) else results
