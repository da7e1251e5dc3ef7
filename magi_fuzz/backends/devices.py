"""Devices, and the settings that keep a GPU's arithmetic comparable."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Iterator, Mapping

import torch

from magi_fuzz.backends import inductor_settings
from magi_fuzz.errors import UsageError

# With these on, matrix products round more than their dtype does, and differently from one kernel to the next.
CUDA_SETTINGS = {
    "torch.backends.cuda.matmul.allow_tf32": False,
    "torch.backends.cudnn.allow_tf32": False,
    "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction": False,
    "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction": False,
}
# After any of these, every later CUDA call in the process fails.
_STICKY_ERRORS = re.compile(r"device-side assert|illegal (memory access|instruction)|misaligned address|launch failure")
_NO_KERNEL = re.compile(r"Could not run '(?P<op>[^']+)' with arguments from the '(?P<device>CPU|CUDA)' backend")
# From torch, and then from Triton.
_NO_GPU = re.compile(r"Found no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|\b0 active drivers")


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def usable_devices(asked: str) -> list[str]:
    """The devices to spread workers over."""
    if asked == "cpu":
        return ["cpu"]
    gpus = [f"cuda:{index}" for index in range(gpu_count())]
    if asked == "auto":
        return gpus or ["cpu"]
    if not gpus:
        reason = "torch finds no GPU here" if torch.backends.cuda.is_built() else "this build of torch has no CUDA"
        raise UsageError(f"--device {asked} was asked for, but {reason}. Use --device cpu, or see `magi-fuzz doctor`")
    if asked != "cuda" and asked not in gpus:
        raise UsageError(f"--device {asked} was asked for, but the visible GPUs are {', '.join(gpus)}")
    return gpus if asked == "cuda" else [asked]


def select(device: str) -> None:
    """So that a tensor made on plain "cuda" lands there."""
    if ":" in device:
        torch.cuda.set_device(device)


def settings_for(device: str) -> dict[str, bool]:
    return {} if device == "cpu" else dict(CUDA_SETTINGS)


def apply_settings(settings: Mapping[str, bool | int]) -> None:
    """Inductor's are left to the lane that compiles."""
    for name, value in settings.items():
        if inductor_settings.is_known(name):
            continue
        if name not in CUDA_SETTINGS:
            raise UsageError(f"{name!r} is not a setting that a case can hold")
        owner, _, attribute = name.removeprefix("torch.").rpartition(".")
        setattr(operator.attrgetter(owner)(torch), attribute, value)


@contextlib.contextmanager
def settings_restored(device: str) -> Iterator[None]:
    earlier = {name: operator.attrgetter(name.removeprefix("torch."))(torch) for name in settings_for(device)}
    try:
        yield
    finally:
        apply_settings(earlier)


def poisons_device(error: BaseException) -> bool:
    return "CUDA" in str(error) and bool(_STICKY_ERRORS.search(str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in exhausted)


def missing_kernel(error: BaseException) -> str | None:
    """Why the error only shows that this machine cannot run an op, if it does."""
    if isinstance(error, NotImplementedError | RuntimeError) and (found := _NO_KERNEL.search(str(error))):
        return f"{found['op']} has no kernel for {found['device']}"
    return "it needs a GPU" if _NO_GPU.search(str(error)) else None
