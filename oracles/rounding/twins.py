"""What a shadow run knows about each element. It is kept by storage, so that views and writes need no rules."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

from magi_fuzz.program.tensors import same_values, whole_storage

REINTERPRETED = "rounded floats are read as another dtype"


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
    dtype: torch.dtype
    values: Tensor
    # The magnitude of the terms that cancelled, exactly, on the way to an element. Another order may round them.
    cancelled: Tensor | None = None
    # The elements that torch leaves unspecified, or that follow from such a one, and why.
    unknown: Tensor | None = None
    reason: str = ""

    def read_as(self, tensor: Tensor) -> _Storage:
        """With the dtype of `tensor`. The bits of a rounded value say nothing about those of its twin."""
        real = whole_storage(tensor)
        earlier = real.new_empty(0, dtype=self.dtype).set_(real.untyped_storage())
        if real.dtype.to_real() == self.dtype.to_real():  # a complex number's parts, or the reverse
            values, is_rounded = self.values.view(widened(real[:0]).dtype), False
        elif not (is_inexact(real) or is_inexact(earlier)):
            values, is_rounded = self.values.view(real.dtype), False
        else:
            values, is_rounded = widened(real), not same_values(self.values, widened(earlier)).all()
        if not is_rounded and (self.unknown is None or not self.unknown.any()):
            return _Storage(real.dtype, values)
        unknown = torch.ones_like(real, dtype=torch.bool)
        return _Storage(real.dtype, values, None, unknown, self.reason or REINTERPRETED)


class Twins:
    """Only a storage that has been written to has a twin, and only while it lives. A model's weights need none."""

    def __init__(self) -> None:
        self._storages = weakref.WeakKeyDictionary[torch.UntypedStorage, _Storage]()

    def _of(self, tensor: Tensor) -> _Storage | None:
        if tensor._is_zerotensor() or (found := self._storages.get(key := tensor.untyped_storage())) is None:
            return None
        if found.dtype != tensor.dtype:
            found = self._storages[key] = found.read_as(tensor)
        elif found.values.numel() < key.nbytes() // tensor.element_size():  # it was resized
            real = whole_storage(tensor)
            values = torch.cat([found.values, widened(real)[found.values.numel() :]])
            unknown = torch.ones_like(real, dtype=torch.bool) if found.reason else None
            found = self._storages[key] = _Storage(real.dtype, values, None, unknown, found.reason)
        return found

    def is_given(self, tensor: Tensor) -> bool:
        """Whether no op has made it or written to it, so that its values are exact."""
        return self._of(tensor) is None

    def keep(self, tensor: Tensor) -> _Storage:
        """Before a write, while the tensor still holds its old values."""
        if (found := self._of(tensor)) is None:
            found = self._storages[tensor.untyped_storage()] = _Storage(tensor.dtype, widened(whole_storage(tensor)))
        return found

    def values(self, tensor: Tensor) -> Tensor:
        """A copy, in float64 if they are floats."""
        if (storage := self._of(tensor)) is None:
            return widened(tensor.detach()).resolve_conj().resolve_neg()
        values = _like(storage.values, tensor).clone()
        values = values.conj().resolve_conj() if tensor.is_conj() else values
        return -values if tensor.is_neg() else values

    def cancelled(self, tensor: Tensor) -> Tensor | None:
        storage = self._of(tensor)
        return None if storage is None or storage.cancelled is None else _like(storage.cancelled, tensor)

    def unknown(self, tensor: Tensor) -> tuple[Tensor, str] | None:
        """A mask and its reason, if any element is unknown."""
        storage = self._of(tensor)
        if storage is None or storage.unknown is None or not (mask := _like(storage.unknown, tensor)).any():
            return None
        return mask, storage.reason

    def set(self, tensor: Tensor, values: Tensor, cancelled: Tensor | None, unknown: tuple[Tensor, str] | None) -> None:
        if tensor._is_zerotensor():
            return
        storage = self.keep(tensor)
        if cancelled is not None and storage.cancelled is None:
            storage.cancelled = torch.zeros_like(storage.values, dtype=torch.float64)
        if unknown is not None:
            storage.reason = unknown[1]
            if storage.unknown is None:
                storage.unknown = torch.zeros_like(storage.values, dtype=torch.bool)
        distinct = distinct_elements(tensor)
        layers = (storage.values, values), (storage.cancelled, cancelled), (storage.unknown, unknown and unknown[0])
        for flat, new in layers:
            if flat is not None:
                _like(flat, tensor)[distinct] = 0 if new is None else new.expand(tensor.shape)[distinct]
