"""The switches of torch that hold for a whole process. A pass that flips one must not spoil the next case."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.utils._device

from magi_fuzz.backends import precision

# name: how to read it, and how to set it
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default device": (lambda: torch.utils._device.CURRENT_DEVICE, torch.set_default_device),
    "grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "deterministic mode": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "number of threads": (torch.get_num_threads, torch.set_num_threads),
    "float32 precision": (precision.read, precision.restore),
    "flushing of denormals": (lambda: float("5e-324") * 2 == 0, torch.set_flush_denormal),
    **{
        f"autocast on {device}": (
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
        )
        for device in ("cpu", "cuda")
    },
}


def read() -> list[Any]:
    return [get() for get, _ in _SWITCHES.values()]


def restore(earlier: list[Any]) -> list[str]:
    """Gives the names of those that had changed."""
    changed = []
    for (name, (get, put)), value in zip(_SWITCHES.items(), earlier, strict=True):
        if get() != value:
            put(value)
            changed.append(name)
    return changed
