"""What repro scripts import when torch alone will not do. Scripts are kept for years, so none of this may change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch._inductor.config

from magi_fuzz.backends.backend import Backend, Toolchain
from magi_fuzz.backends.registry import BACKENDS
from magi_fuzz.kir import Kernel
from magi_fuzz.oracles import references
from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.stages import find_stage
from magi_fuzz.targets.loading import as_pass

__all__ = ["as_function", "find_stage", "kernel_fault", "load_toolchain"]


def as_function(target: Any) -> Callable[[Any], Any]:
    """A function that applies a Target to a GraphModule or a Kernel. Its settings of Inductor hold from now on."""
    loaded = as_pass(target)
    torch._inductor.config.patch(dict(loaded.target.inductor)).__enter__()
    return lambda given: loaded.on_kernel(given) if isinstance(given, Kernel) else loaded.with_neighbours(given)


def kernel_fault(*runs: Callable[[], Any], rtol: float = 0.0, atol: float = 0.0) -> str | None:
    """How a kernel that these call differs from the reference that its Target gives, if it does."""
    with references.recording(calls := list[references.KernelCall]()):
        for run in runs:
            run()
    with contextlib.suppress(Undecided):
        if found := references.kernel_fault(calls, rtol, atol):
            return f"{found.title}\nexpected: {found.expected}\nactual:   {found.actual}"
    return None


def load_toolchain(backend: str | Backend, device: str) -> Toolchain:
    """It has a `compiler` for graphs, or a `launcher` for kernels. Raises if it does not work on this machine."""
    load = (BACKENDS[backend] if isinstance(backend, str) else backend).load
    toolchain = load(device) if load else Toolchain()
    toolchain.self_check()
    return toolchain
