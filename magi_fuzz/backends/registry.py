"""The backends, by name."""

from __future__ import annotations

import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch._inductor.cpp_builder import get_cpp_compiler

from magi_fuzz.backends import emulation, torchscript, triton_kernels
from magi_fuzz.errors import Unavailable, UsageError
from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.targets.spec import import_object, suggestion


@dataclass(frozen=True)
class Backend:
    # A `torch.compile` backend. None runs the graph as it is, which is the pass lane alone.
    compiler: Callable[..., Any] | None
    # Seconds added to the timeout, since a first compile also builds headers and probes the machine.
    allowance: float = 0.0
    # Roughly how many pass-lane cases take as long as one compile.
    cost: int = 50
    # Errors that mean that the backend cannot run a program, and not that it is wrong.
    limits: tuple[type[Exception], ...] = ()
    # Options of the generator under which it has something to do.
    generator_options: Mapping[str, Any] = field(default_factory=dict)
    # Runs a kernel of the `kernel` stage.
    launcher: Callable[[Launch], Buffers] | None = None


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _require_triton(need: str) -> None:
    if not has_triton():
        raise Unavailable(f"{need}; install the build that matches your torch")
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        raise Unavailable("Triton builds its launchers with a C compiler, and there is none; install gcc, or set CC")


def _eager(device: str) -> Backend:
    return Backend(None)


def _aot_eager(device: str) -> Backend:
    return Backend(torch._dynamo.lookup_backend("aot_eager"))


def _inductor(device: str) -> Backend:
    if device != "cpu":
        _require_triton("Inductor needs Triton on a GPU")
    else:
        try:
            get_cpp_compiler()
        except Exception:
            raise Unavailable("Inductor needs a C++ compiler on the CPU; install g++") from None
    return Backend(torch._dynamo.lookup_backend("inductor"), allowance=120, cost=400)


def _emulated_gpu(device: str) -> Backend:
    if device != "cpu":
        raise UsageError("--backend emulated-gpu runs on the host; use it with --device cpu")
    try:
        emulation.self_check()
    except emulation.EmulationUnavailable as reason:
        raise Unavailable(f"{reason} Use --backend inductor instead.") from None
    return Backend(emulation.compile_graph, 120, 150, (emulation.EmulationLimit,), launcher=emulation.run_launch)


def _triton(device: str) -> Backend:
    if device == "cpu":
        raise UsageError("--backend triton needs a GPU; without one, use --backend emulated-gpu")
    _require_triton("kernels need Triton")
    return Backend(None, 120, 150, launcher=functools.partial(triton_kernels.run_launch, device=device))


def _torchscript_onednn(device: str) -> Backend:
    if device != "cpu":
        raise UsageError("--backend torchscript-onednn runs on the host; use it with --device cpu")
    torchscript.self_check()
    generator_options = {
        "dtypes": ("float32", "bfloat16"),
        "item_dtypes": (),
        "gradients": False,
        "control_flow": False,
    }
    return Backend(torchscript.compile_graph, 20, 50, (torchscript.NotFused,), generator_options)


BACKENDS = {
    "eager": _eager,
    "aot-eager": _aot_eager,
    "inductor": _inductor,
    "emulated-gpu": _emulated_gpu,
    "triton": _triton,
    "torchscript-onednn": _torchscript_onednn,
}
NOT_INDUCTOR = ("aot-eager", "torchscript-onednn")
HOST_ONLY = ("emulated-gpu", "torchscript-onednn")


def default_backend(device: str) -> str:
    return "emulated-gpu" if device == "cpu" and has_triton() else "inductor"


def check_name(name: str, root: Path) -> None:
    if ":" in name:
        if not callable(found := import_object(name, root)):
            raise UsageError(f"cannot load {name}: it is of type {type(found).__name__}, which cannot be called")
    elif name not in BACKENDS:
        raise UsageError(
            f"there is no backend {name!r}.{suggestion(name, list(BACKENDS))} The backends are "
            f"{', '.join(BACKENDS)}, or module:attr for any torch.compile backend"
        )


@functools.cache
def load_backend(name: str, device: str, root: Path) -> Backend:
    """Raises Unavailable if it cannot run on this machine."""
    check_name(name, root)
    return Backend(import_object(name, root)) if ":" in name else BACKENDS[name](device)
