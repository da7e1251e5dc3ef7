"""How two results can differ. The oracles call these, and a repro script holds a copy of those that it needs.

Each `_change` says what is wrong with `actual`, in words that follow its name, or gives None.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from magi_fuzz.oracles.rounding.envelope import as_tensor
from magi_fuzz.program.tensors import dtype_name, same_values, significant_strides, storage_key


def type_change(expected: Any, actual: Any) -> str | None:
    wanted, got = ("Tensor" if isinstance(side, Tensor) else type(side).__name__ for side in (expected, actual))
    if wanted == got == "Tensor" and expected.device != actual.device:
        return f"is on {actual.device}, expected {expected.device}"
    return f"is of type {got}, expected {wanted}" if wanted != got else None


def dtype_change(expected: Any, actual: Any) -> str | None:
    differs = isinstance(expected, Tensor) and expected.dtype != actual.dtype
    return f"is {dtype_name(actual.dtype)}, expected {dtype_name(expected.dtype)}" if differs else None


def shape_change(expected: Any, actual: Any) -> str | None:
    differs = isinstance(expected, Tensor) and expected.shape != actual.shape
    return f"has shape {list(actual.shape)}, expected {list(expected.shape)}" if differs else None


def _has_other_layout(expected: Tensor, actual: Tensor) -> bool:
    return expected.stride() != actual.stride() and significant_strides(expected) != significant_strides(actual)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])).is_contiguous()


def stride_change(expected: Tensor, actual: Tensor) -> str | None:
    differs = _has_other_layout(expected, actual) and _is_dense(expected)
    return f"has strides {list(actual.stride())}, expected {list(expected.stride())}" if differs else None


def input_change(expected: Tensor, actual: Tensor) -> str | None:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return "ends with another shape or dtype"
    return "ends with other strides" if _has_other_layout(expected, actual) else None


def gradient_change(expected: Tensor, actual: Any) -> str | None:
    differs = not isinstance(actual, Tensor) or expected.shape != actual.shape or expected.dtype != actual.dtype
    return "has another shape or dtype" if differs else None


def are_close(expected: Tensor, actual: Tensor, tolerance: Tensor | float) -> Tensor:
    # With no tolerance it is exact, also for integers that float64 cannot tell apart.
    return same_values(expected, actual) | (
        ((actual.double() - expected.double()).abs() <= tolerance) & (tolerance > 0)
    )


def value_change(expected: Any, actual: Any, tolerance: float = 0.0, element: tuple[int, ...] = ()) -> str | None:
    """With `element`, only there: rounding leaves the other elements freer."""
    actual = actual.to(expected.dtype) if isinstance(expected, Tensor) else actual
    is_close = are_close(as_tensor(expected)[element], as_tensor(actual)[element], tolerance).all()
    return None if is_close else "has other values"


def zero_sign_change(expected: Any, actual: Any) -> str | None:
    wanted, got = as_tensor(expected), as_tensor(actual)
    differs = ((wanted == 0) & (got == 0) & (wanted.double().signbit() != got.double().signbit())).any()
    return "has a zero of the other sign" if differs else None


def share_storage(first: Tensor, second: Tensor) -> bool:
    return storage_key(first) == storage_key(second)
