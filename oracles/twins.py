"""What a shadow run knows about each element. It is kept by storage, so that views and writes need no rules."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from magi_fuzz.program.tensors import storage_key, whole_storage

REINTERPRETED = "rounded floats are read as another dtype"


def same_values(left: Tensor, right: Tensor) -> Tensor:
    return (left == right) | (left.isnan() & right.isnan())


def is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def widened(tensor: Tensor) -> Tensor:
    dtype = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else tensor.dtype
    if tensor._is_zerotensor():  # forward-mode gradients make these, and no memory lies behind them
        return torch.zeros(tensor.shape, dtype=dtype, device=tensor.device)
    return tensor.to(dtype, copy=True)


def distinct_elements(tensor: Tensor) -> tuple[slice, ...]:
    """An index with one element for each place in memory, since a broadcast tensor cannot be written to."""
    return tuple(slice(None) if stride else slice(1) for stride in tensor.stride())


def _like(flat: Tensor, tensor: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclass
class _Storage:
    # Held, so that its key is not given to another.
    real: Tensor
    values: Tensor
    # The magnitude of the terms that cancelled, exactly, on the way to an element. Another order may round them.
    cancelled: Tensor | None = None
    # The elements that torch leaves unspecified, or that follow from such a one, and why.
    unknown: Tensor | None = None
    reason: str = ""

    def read_as(self, tensor: Tensor) -> _Storage:
        """With the dtype of `tensor`. The bits of a rounded value say nothing about those of its twin."""
        real = whole_storage(tensor)
        if real.dtype.to_real() == self.real.dtype.to_real():  # a complex number's parts, or the reverse
            values, is_rounded = self.values.view(widened(real[:0]).dtype), False
        elif not (is_inexact(real) or is_inexact(self.real)):
            values, is_rounded = self.values.view(real.dtype), False
        else:
            values, is_rounded = widened(real), not same_values(self.values, widened(self.real)).all()
        if not is_rounded and (self.unknown is None or not self.unknown.any()):
            return _Storage(real, values)
        return _Storage(real, values, None, torch.ones_like(real, dtype=torch.bool), self.reason or REINTERPRETED)


class Twins:
    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}

    def _of(self, tensor: Tensor) -> _Storage:
        if tensor._is_zerotensor():
            count = 1 + sum(size * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
            zeros = torch.zeros(count + int(tensor.storage_offset()), dtype=tensor.dtype, device=tensor.device)
            return _Storage(zeros, widened(zeros))
        key = storage_key(tensor)
        found = self._storages.get(key)
        if found is None or found.real.dtype != tensor.dtype:
            real = whole_storage(tensor)
            found = self._storages[key] = _Storage(real, widened(real)) if found is None else found.read_as(tensor)
        elif found.values.numel() < found.real.untyped_storage().nbytes() // tensor.element_size():  # it was resized
            real = whole_storage(tensor)
            values = torch.cat([found.values, widened(real)[found.values.numel() :]])
            unknown = torch.ones_like(real, dtype=torch.bool) if found.reason else None
            found = self._storages[key] = _Storage(real, values, None, unknown, found.reason)
        return found

    def values(self, tensor: Tensor) -> Tensor:
        """In float64, if they are floats."""
        values = _like(self._of(tensor).values, tensor)
        values = values.conj().resolve_conj() if tensor.is_conj() else values
        return -values if tensor.is_neg() else values

    def cancelled(self, tensor: Tensor) -> Tensor | None:
        flat = self._of(tensor).cancelled
        return None if flat is None else _like(flat, tensor)

    def unknown(self, tensor: Tensor) -> tuple[Tensor, str] | None:
        """A mask and its reason, if any element is unknown."""
        storage = self._of(tensor)
        if storage.unknown is None or not (mask := _like(storage.unknown, tensor)).any():
            return None
        return mask, storage.reason

    def set(self, tensor: Tensor, values: Tensor, cancelled: Tensor | None, unknown: tuple[Tensor, str] | None) -> None:
        storage = self._of(tensor)
        if cancelled is not None and storage.cancelled is None:
            storage.cancelled = torch.zeros_like(storage.real, dtype=torch.float64)
        if unknown is not None:
            storage.reason = unknown[1]
            if storage.unknown is None:
                storage.unknown = torch.zeros_like(storage.real, dtype=torch.bool)
        distinct = distinct_elements(tensor)
        layers = (storage.values, values), (storage.cancelled, cancelled), (storage.unknown, unknown and unknown[0])
        for flat, new in layers:
            if flat is not None:
                _like(flat, tensor)[distinct] = 0 if new is None else new.expand(tensor.shape)[distinct]
