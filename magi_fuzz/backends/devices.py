"""Which devices there are, taking one for this process, and what a device's errors mean."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import torch

from magi_fuzz.errors import DeviceBusy, UsageError
from magi_fuzz.program import placement

_NO_KERNEL = re.compile(r"Could not run '(?P<op>[^']+)' with arguments from the '(?P<device>\w+)' backend")
# From torch, and then from Triton.
_NO_GPU = re.compile(r"Found no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|\b0 active drivers")
# cuBLAS says that it is not initialised when there is no room for its handle.
_EXHAUSTED = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|CUBLAS_STATUS_NOT_INITIALIZED")
_ADVICE = {
    "busy or unavailable": "It may be in exclusive-process mode, and magi-fuzz needs several processes on it. "
    "Run `nvidia-smi -c DEFAULT`, or start MPS with `nvidia-cuda-mps-control -d`",
    "invalid device ordinal": "Under MIG a process sees only one instance. Name one in CUDA_VISIBLE_DEVICES, and use "
    "a run or a Dask worker for each",
    "out of memory": "Its memory is nearly full. Stop what else runs on it, or choose another with --device",
}


def _module(device: str) -> Any:
    return torch.get_device_module(device.partition(":")[0])


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def name_of(device: str) -> str:
    return str(getattr(_module(device), "get_device_name", str)(device))


def _other_device(asked: str) -> list[str]:
    try:
        is_there = _module(asked).is_available() and torch.device(asked).index < _module(asked).device_count()
    except RuntimeError:
        is_there = False
    if not is_there:
        raise UsageError(f"--device {asked} was asked for, but torch has no such device here")
    return [asked]


def usable_devices(asked: str) -> list[str]:
    """The devices to spread workers over."""
    if asked == "cpu":
        return ["cpu"]
    if asked.partition(":")[0] not in ("auto", "cuda"):
        return _other_device(asked)
    gpus = [f"cuda:{index}" for index in range(gpu_count())]
    if asked == "auto":
        return gpus or ["cpu"]
    if not gpus:
        reason = "torch finds no GPU here" if torch.backends.cuda.is_built() else "this build of torch has no CUDA"
        raise UsageError(f"--device {asked} was asked for, but {reason}. Use --device cpu, or see `magi-fuzz doctor`")
    if asked != "cuda" and asked not in gpus:
        raise UsageError(f"--device {asked} was asked for, but the visible GPUs are {', '.join(gpus)}")
    return gpus if asked == "cuda" else [asked]


@functools.lru_cache(1)
def _claim(device: str) -> None:
    try:
        _module(device).set_device(device)
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        said = str(error).strip().partition("\n")[0]
        advice = next((advice for words, advice in _ADVICE.items() if words in said), "See `magi-fuzz doctor`")
        raise DeviceBusy(f"a worker cannot use {device}: {said}. {advice}") from None


def select(device: str) -> None:
    """So that a tensor made on plain "cuda" lands there. Raises DeviceBusy."""
    if ":" in device:
        _claim(device)
    placement.use(device)


def free_bytes(device: str) -> float:
    """Raises DeviceBusy."""
    select(device)
    return float(_module(device).mem_get_info(device)[0]) if hasattr(_module(device), "mem_get_info") else math.inf


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_EXHAUSTED.search(str(error)))


def missing_kernel(error: BaseException) -> str | None:
    """Why the error only shows that this machine cannot run an op, if it does."""
    found = _NO_KERNEL.search(str(error)) if isinstance(error, RuntimeError) else None
    if found and found["device"].lower() == placement.device_in_use().partition(":")[0]:
        return f"{found['op']} has no kernel for {found['device']}"
    return "it needs a GPU" if _NO_GPU.search(str(error)) else None
