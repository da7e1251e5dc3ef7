"""Programs are made, checked and shrunk on the host. An op that may need the device is taken there and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from magi_fuzz.errors import DevicePoisoned
from magi_fuzz.program.tensors import same_values

_device = "cpu"


def use(device: str) -> None:
    global _device
    _device = device


def device_in_use() -> str:
    return _device


def synchronize(device: str | torch.device) -> None:
    """So that a kernel's error is raised by whoever launched it."""
    if (device := torch.device(device)).type not in ("cpu", "meta"):
        torch.get_device_module(device).synchronize(device)


def require_usable(error: BaseException) -> None:
    """Raises DevicePoisoned if, after this error, the device no longer answers. The error's words do not tell."""
    # A program file may have used a GPU although its case is on the host.
    device = "cuda" if _device == "cpu" and torch.cuda.is_initialized() else _device
    for is_last in (False, True):  # an error that does no harm is reported only once
        try:
            return synchronize(device)
        except RuntimeError as again:
            if is_last:
                raise DevicePoisoned(str(again).strip().partition("\n")[0]) from error


def _run_on_device(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    moved: dict[int, tuple[Tensor, Tensor, int]] = {}

    def there(tensor: Tensor) -> Tensor:
        if id(tensor) not in moved:
            copy = tensor.to(_device)
            if copy.stride() != tensor.stride() and 0 not in tensor.stride():  # a kernel may refuse a layout
                copy = copy.new_empty_strided(tensor.shape, tensor.stride()).copy_(copy)
            moved[id(tensor)] = tensor, copy, copy._version
        return moved[id(tensor)][1]

    def back(result: Any) -> Any:
        given = next((tensor for tensor, copy, _ in moved.values() if copy is result), None)
        return given if given is not None else result.cpu() if isinstance(result, Tensor) else result

    args, kwargs = tree_map_only(Tensor, there, (args, kwargs))
    try:
        results = function(*args, **kwargs)
        synchronize(_device)
    except Exception as error:
        require_usable(error)
        raise
    # A custom op need not say that it has written.
    for tensor, copy, version in moved.values():
        if copy._version != version or not same_values(tensor, copy.cpu()).all():
            tensor.copy_(copy)
    return tree_map(back, results)


def _are_on_host(args: Any, kwargs: Any) -> bool:
    return {each.device.type for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)} == {"cpu"}


def call(function: Callable[..., Any], args: Any, kwargs: Any, is_custom: bool) -> Any:
    """A custom op always goes to the device: one that is registered for every device may still launch a kernel."""
    if _device == "cpu":
        return function(*args, **kwargs)
    if is_custom and _are_on_host(args, kwargs):
        return _run_on_device(function, args, kwargs)
    try:
        return function(*args, **kwargs)
    except NotImplementedError as error:
        if "Could not run" not in str(error) or not _are_on_host(args, kwargs):
            raise
    return _run_on_device(function, args, kwargs)
