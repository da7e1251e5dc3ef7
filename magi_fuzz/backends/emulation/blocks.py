"""Move between the interpreter's values and NumPy arrays of the numbers that they stand for."""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

from .errors import EmulationLimit

Array = NDArray[Any]


def numbers_in(handle: Any) -> Array:
    """NumPy has no bfloat16, so a handle holds its bits. Widen them to float32, which is exact."""
    dtype = _supported(handle.dtype)
    data: Array = handle.data
    return (data.astype(np.uint32) << 16).view(np.float32) if dtype.name == "bf16" else data


def handle_of(numbers: Array, dtype: Any) -> Any:
    """Round or wrap `numbers` to `dtype`."""
    dtype = _supported(dtype)
    if dtype.name == "bf16":
        rounded = torch.from_numpy(numbers.astype(np.float32)).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), dtype)
    return TensorHandle(numbers.astype(_get_np_dtype(dtype), copy=False), dtype)


def tensor_of(data: Array, dtype: Any) -> Any:
    """Wrap data that is already in the interpreter's form. It holds a scalar as an array of one element."""
    block_type = tl.block_type(dtype, list(data.shape)) if data.shape else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), block_type)


def _supported(dtype: Any) -> Any:
    if dtype.scalar.name.startswith("fp8"):
        raise EmulationLimit("the interpreter does not round 8-bit floats as a GPU does")
    return dtype.scalar
