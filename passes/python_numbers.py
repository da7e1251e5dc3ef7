"""What is known before run time about a Python number in a graph: its type and, for an int, its bounds."""

import math
import operator
from dataclasses import dataclass

import torch

INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
REAL_DTYPES = (torch.bool, *INTEGER_DTYPES, *FLOAT_DTYPES)


@dataclass(frozen=True)
class Number:
    """A bool, int or float in `[low, high]`. A float that is not a constant may also be NaN."""

    kind: type
    low: float = -math.inf
    high: float = math.inf

    @property
    def constant(self) -> float | None:
        return self.low if self.low == self.high else None

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


def item_of(dtype: torch.dtype) -> Number:
    """What `.item()` returns for a tensor of one of the `REAL_DTYPES`."""
    if dtype == torch.bool:
        return Number(bool, 0, 1)
    if dtype.is_floating_point:
        return Number(float)
    return Number(int, torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def literal(value: object) -> Number | None:
    return Number(type(value), value, value) if isinstance(value, int | float) else None


def is_float_arithmetic(name: str, left: Number, right: Number) -> bool:
    return name == "div" or float in (left.kind, right.kind)


def result_of(name: str, left: Number, right: Number) -> Number:
    """The result of a binary op, named as in `binary_ops`."""
    if name in ("add", "sub", "mul", "div"):
        if is_float_arithmetic(name, left, right):
            return Number(float)
        return Number(int, *_extremes(name, left, right))
    # Corners decide only a monotonic comparison, and only without NaN.
    if name in ("eq", "ne") or float in (left.kind, right.kind):
        return Number(bool, 0, 1)
    return Number(bool, *_extremes(name, left, right))


def promoted_dtype(tensor_dtype: torch.dtype, number: Number) -> torch.dtype:
    """The dtype in which torch combines a tensor with a Python number, which counts only by its type."""
    if number.kind is float and not tensor_dtype.is_floating_point:
        return torch.get_default_dtype()
    if number.kind is int and tensor_dtype == torch.bool:
        return torch.int64
    return tensor_dtype


def _extremes(name: str, left: Number, right: Number) -> tuple[int, int]:
    corners = [int(getattr(operator, name)(a, b)) for a in (left.low, left.high) for b in (right.low, right.high)]
    return min(corners), max(corners)
