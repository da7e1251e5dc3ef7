"""Between a program's inputs and real tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch

from magi_fuzz.program.dtypes import DTYPES, QUANTISED
from magi_fuzz.program.dtypes import dtype_name as dtype_name
from magi_fuzz.program.inputs import PARAMETER, Call, Fill, Input, Scalar, Shared, TensorInput, dense_strides, row_major

# Up to this many elements, an imported tensor keeps its values until the shrinker finds that it can do without them.
_MOST_KEPT = 1 << 16
# If all of a call's tensors have more elements than the first, only those with up to the second keep theirs.
_LARGE_CALL, _MOST_KEPT_IN_LARGE_CALL = 1 << 19, 1 << 10
# A fill is made so many elements at a time, since each takes several of eight bytes.
_PIECE = 1 << 16
# A model's weights are made again for each run, and copying is far quicker than the formula.
_weights: dict[tuple[Fill, torch.dtype], torch.Tensor] = {}
_MOST_WEIGHT_BYTES = 1 << 29


def fill(count: int, seed: int, low: int, high: int, divisor: int) -> torch.Tensor:
    # Part of the corpus format: this formula never changes.
    mixed = (torch.arange(count) * 40503 + seed) % 2147483647
    for _ in range(2):
        mixed = (mixed * mixed + 48271 * mixed + 11) % 2147483647
    numerators = low + mixed % (high - low + 1)
    return numerators if divisor == 1 else numerators.double() / divisor


def _filled(data: Fill, dtype: torch.dtype) -> torch.Tensor:
    flat = torch.empty(data.count, dtype=dtype)
    for start in range(0, data.count, _PIECE):
        count, seed = min(_PIECE, data.count - start), data.seed + 40503 * start
        flat[start : start + count] = fill(count, seed, data.low, data.high, data.divisor).to(dtype)
    return flat


_small = functools.lru_cache(maxsize=256)(_filled)


def _weight(data: Fill, dtype: torch.dtype) -> torch.Tensor:
    if (flat := _weights.pop((data, dtype), None)) is None:
        flat = _filled(data, dtype)
        while _weights and flat.nbytes + sum(each.nbytes for each in _weights.values()) > _MOST_WEIGHT_BYTES:
            del _weights[next(iter(_weights))]
    _weights[data, dtype] = flat
    return flat.clone()


def storage_of(spec: TensorInput, earlier: dict[str, torch.Tensor], device: str = "cpu") -> torch.Tensor:
    """The flat tensor that `spec` views. It is made on the host, so that it is the same on every device."""
    dtype = getattr(torch, spec.dtype)
    if isinstance(spec.data, Shared):
        owner = earlier[spec.data.name]
        return owner if owner.dtype == dtype else owner.view(dtype)
    if isinstance(spec.data, Fill):
        is_small = spec.data.count <= _MOST_KEPT_IN_LARGE_CALL
        flat = _small(spec.data, dtype).clone() if is_small else (_weight if spec.role else _filled)(spec.data, dtype)
    else:
        flat = torch.tensor(spec.data, dtype=dtype)
    return flat if device == "cpu" else flat.to(device)


def view_of(spec: TensorInput, storage: torch.Tensor) -> torch.Tensor:
    tensor = storage.as_strided(spec.shape, spec.effective_strides, spec.offset)
    if spec.is_compact:
        tensor = tensor.detach()  # no `_base`, like the `torch.tensor(...)` that the printer writes
    if spec.role == PARAMETER:
        return torch.nn.Parameter(tensor, spec.requires_grad)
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
        _stored(stored.flatten(), _MOST_KEPT),
        None if strides == row_major(shape) else strides,
        requires_grad=tensor.requires_grad,
    )


def _stored(flat: torch.Tensor, most_kept: int, seed: int = 0) -> tuple[Scalar, ...] | Fill:
    if flat.numel() <= most_kept:
        return tuple(flat.tolist())
    sample = flat.detach()[:: max(flat.numel() // _MOST_KEPT, 1)].double().nan_to_num(0, 0, 0)
    low, high = map(float, sample.aminmax())
    if not flat.is_floating_point():
        return Fill(flat.numel(), seed, int(low), int(high))
    # With the same mean and spread: a few outliers would otherwise make a model's activations explode.
    middle, reach = float(sample.mean()), math.sqrt(3) * float(sample.std())
    low, high = (min(max(each, low, -1e9), high, 1e9) for each in (middle - reach, middle + reach))
    divisor = 2 ** min(max(10 - math.frexp(max(abs(low), abs(high)))[1], 0), 40)
    return Fill(flat.numel(), seed, round(low * divisor), round(high * divisor), divisor)


def as_inputs(arguments: Mapping[str, Any]) -> Call:
    """With their layouts and shared storages. A very large tensor gets other values of the same size."""
    call: dict[str, Input] = {}
    owners: dict[int, str] = {}
    total = sum(value.numel() for value in arguments.values() if isinstance(value, torch.Tensor))
    most_kept = _MOST_KEPT if total <= _LARGE_CALL else _MOST_KEPT_IN_LARGE_CALL
    for name, value in arguments.items():
        if not isinstance(value, torch.Tensor):
            if not isinstance(value, Scalar):
                raise TypeError(f"an input is of type {type(value).__name__}")
            call[name] = value
            continue
        if dtype_name(value.dtype) not in DTYPES:
            raise TypeError(f"an input is of dtype {dtype_name(value.dtype)}")
        owner, shape = owners.setdefault(storage_key(value), name), tuple(value.shape)
        call[name] = TensorInput(
            dtype_name(value.dtype),
            shape,
            _stored(whole_storage(value), most_kept, len(call)) if owner == name else Shared(owner),
            None if value.stride() == row_major(shape) else value.stride(),
            int(value.storage_offset()),
            value.requires_grad,
        )
    return call


def is_quantised(dtype: torch.dtype) -> bool:
    return dtype_name(dtype) in QUANTISED


def same_values(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())


def significant_strides(tensor: torch.Tensor) -> list[int]:
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()]


def storage_key(tensor: torch.Tensor) -> int:
    """Equal for live tensors exactly when they share storage."""
    key: int = tensor.untyped_storage()._cdata
    return key


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """As a flat tensor of the same dtype."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a strided view of a storage with real values."""
    is_own = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_own and value.layout is torch.strided and not (value.is_quantized or value.is_meta or value.is_nested)


def has_spare_storage(value: Any) -> bool:
    """Whether it is a tensor whose storage may hold elements that it does not show."""
    if not is_plain_tensor(value):
        return False
    return bool(value.untyped_storage().nbytes() != value.numel() * value.element_size() or 0 in value.stride())


def bytes_touched(tensor: torch.Tensor) -> torch.Tensor:
    """The positions in its storage."""
    width = tensor.element_size()
    every_byte = torch.arange(tensor.untyped_storage().nbytes())
    strides = [stride * width for stride in tensor.stride()]
    return every_byte.as_strided((*tensor.shape, width), (*strides, 1), tensor.storage_offset() * width).flatten()


def duplicate(arguments: Sequence[Any], copied: dict[int, torch.UntypedStorage] | None = None) -> list[Any]:
    """Copies with the same strides, offsets and storage sharing. `copied` carries that sharing from call to call."""
    storages = {} if copied is None else copied

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        key = storage_key(tensor)
        if key not in storages:
            storages[key] = tensor.untyped_storage().clone()
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        twin = empty.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        return twin.requires_grad_(tensor.requires_grad)

    with no_dispatch():
        return [copy(value) if isinstance(value, torch.Tensor) else value for value in arguments]


def random_states() -> list[bytes]:
    """Changes whenever a random number is drawn."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else ())]
    return [state.numpy().tobytes() for state in states]
