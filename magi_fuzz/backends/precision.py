"""The switches that keep a GPU's arithmetic comparable. torch has an old set and a new, and raises if they disagree."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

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
# The old switches, and then the new from the most general on: setting one changes some that come after it.
_SWITCHES = (
    *CUDA_SETTINGS,
    "torch.backends.fp32_precision",
    *(f"torch.backends.{owner}.fp32_precision" for owner in ("cudnn", "cudnn.conv", "cudnn.rnn")),
    *(f"torch.backends.{owner}.matmul.fp32_precision" for owner in ("cuda", "mkldnn")),
)
_OWNERS = {name: operator.attrgetter(name.removeprefix("torch.").rpartition(".")[0])(torch) for name in _SWITCHES}
_MATMUL = "float32_matmul_precision"


def settings_for(device: str) -> dict[str, bool]:
    return {} if device == "cpu" else dict(CUDA_SETTINGS)


# Repro scripts hold a copy of this function, so it needs only torch.
def reset_precision() -> None:
    """Whichever of torch's switches the pass has used, none then contradicts the case's own."""
    backends: Any = torch.backends
    backends.fp32_precision = backends.cudnn.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")


def apply_settings(settings: Mapping[str, bool | int]) -> None:
    """Inductor's are left to the lane that compiles."""
    own = {name: value for name, value in settings.items() if not inductor_settings.is_known(name)}
    if unknown := own.keys() - CUDA_SETTINGS.keys():
        raise UsageError(f"{min(unknown)!r} is not a setting that a case can hold")
    if own:
        reset_precision()
    restore(own)


def read() -> dict[str, Any]:
    """Without an old switch that the new ones contradict."""
    found = {}
    for name in (*_SWITCHES[:4], _MATMUL, *_SWITCHES[4:]):
        with contextlib.suppress(RuntimeError):
            key = name.rpartition(".")[2]
            found[name] = torch.get_float32_matmul_precision() if name == _MATMUL else getattr(_OWNERS[name], key)
    return found


def restore(earlier: Mapping[str, Any]) -> None:
    for name, value in earlier.items():
        if name == _MATMUL:
            torch.set_float32_matmul_precision(value)
        else:
            setattr(_OWNERS[name], name.rpartition(".")[2], value)
