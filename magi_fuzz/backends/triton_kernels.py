"""A `kir` kernel as a Triton function, and its launch on a GPU."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import Any

import torch

from magi_fuzz.errors import Unavailable
from magi_fuzz.kir import Buffer, Kernel, Launch, to_triton
from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.program.placement import synchronize

_FILE = "<magi-fuzz kernel>"


def run_with(launch: Launch, device: str, start: Callable[[Any, dict[str, Any]], object]) -> Buffers:
    """`start` is given the `@triton.jit` function and its arguments by name."""
    source = to_triton(launch.kernel)
    # Triton reads a function's source back through `inspect`.
    linecache.cache[_FILE] = len(source), None, source.splitlines(keepends=True), _FILE
    module: dict[str, Any] = {"__name__": "magi_fuzz_kernel"}
    exec(compile(source, _FILE, "exec"), module)
    tensors = {
        each.name: torch.tensor(launch.arguments[each.name], dtype=getattr(torch, each.dtype), device=device)
        for each in launch.kernel.parameters
        if isinstance(each, Buffer)
    }
    start(module["kernel"], {**launch.arguments, **tensors})
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def run_launch(launch: Launch, device: str = "cuda") -> Buffers:
    return run_with(launch, device, lambda function, arguments: function[launch.grid](**arguments))


def self_check(device: str) -> None:
    """Raises Unavailable unless a kernel can be built and launched. Otherwise every case would fail, and be excused."""
    try:
        run_launch(Launch(Kernel((), 1, []), (1,), {}), device)
        synchronize(device)
    except Exception as error:
        raise Unavailable(
            f"Triton cannot launch an empty kernel on {device}: {type(error).__name__}: {str(error).strip()[:300]}. "
            "It needs a C compiler, Python's headers and libcuda.so"
        ) from None
