"""Between a program's inputs and real tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch

from magi_fuzz.program.data import Call, Fill, Shared, TensorInput, dense_strides, row_major

# Above this many elements, explicit values would drown a case file.
EXPLICIT_LIMIT = 256


def fill(count: int, seed: int, low: int, high: int, divisor: int) -> torch.Tensor:
    # Part of the corpus format: this formula never changes.
    mixed = (torch.arange(count) * 40503 + seed) % 2147483647
    for _ in range(2):
        mixed = (mixed * mixed + 48271 * mixed + 11) % 2147483647
    numerators = low + mixed % (high - low + 1)
    return numerators if divisor == 1 else numerators.double() / divisor


def storage_of(spec: TensorInput, earlier: dict[str, torch.Tensor], device: str = "cpu") -> torch.Tensor:
    """The flat tensor that `spec` views. It is made on the host, so that it is the same on every device."""
    dtype = getattr(torch, spec.dtype)
    if isinstance(spec.data, Shared):
        owner = earlier[spec.data.name]
        return owner if owner.dtype == dtype else owner.view(dtype)
    if isinstance(spec.data, Fill):
        flat = fill(spec.data.count, spec.data.seed, spec.data.low, spec.data.high, spec.data.divisor).to(dtype)
    else:
        flat = torch.tensor(spec.data, dtype=dtype)
    return flat if device == "cpu" else flat.to(device)


def view_of(spec: TensorInput, storage: torch.Tensor) -> torch.Tensor:
    tensor = storage.as_strided(spec.shape, spec.effective_strides, spec.offset)
    if spec.is_plain:
        tensor = tensor.detach()  # no `_base`, like the `torch.tensor(...)` that the printer writes
    return tensor.requires_grad_() if spec.requires_grad else tensor


def materialise(call: Call, device: str = "cpu") -> list[Any]:
    """Fresh arguments for one call, with their strides and shared storages."""
    storages: dict[str, torch.Tensor] = {}
    arguments: list[Any] = []
    with no_dispatch():  # making the inputs is no part of the program that a mode is watching
        for name, spec in call.items():
            if isinstance(spec, TensorInput):
                storages[name] = storage_of(spec, storages, device)
                arguments.append(view_of(spec, storages[name]))
            else:
                arguments.append(spec)
    return arguments


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_input(tensor: torch.Tensor, keep_order: bool = False) -> TensorInput:
    """A dense input with this tensor's values; with `keep_order`, its dimensions keep their order in memory."""
    order = list(range(tensor.dim()))
    if keep_order:
        order.sort(key=lambda dim: -tensor.stride()[dim])
    stored = tensor.detach().permute(order)
    shape = tuple(tensor.shape)
    strides = dense_strides(shape, order)
    return TensorInput(
        dtype_name(tensor.dtype),
        shape,
        tuple(stored.flatten().tolist()),
        None if strides == row_major(shape) else strides,
        requires_grad=tensor.requires_grad,
    )


def storage_key(tensor: torch.Tensor) -> int:
    """Equal for live tensors exactly when they share storage."""
    key: int = tensor.untyped_storage()._cdata
    return key


def duplicate(arguments: Sequence[Any]) -> list[Any]:
    """Copies with the same strides, offsets and storage sharing."""
    storages: dict[int, torch.UntypedStorage] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        key = storage_key(tensor)
        if key not in storages:
            storages[key] = tensor.untyped_storage().clone()
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        twin = empty.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        return twin.requires_grad_(tensor.requires_grad)

    with no_dispatch():
        return [copy(value) if isinstance(value, torch.Tensor) else value for value in arguments]
