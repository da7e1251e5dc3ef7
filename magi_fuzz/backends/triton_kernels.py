"""A `kir` kernel as a Triton function, and its launch on a GPU."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import Any

import torch

from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.kir.lowering import to_triton
from magi_fuzz.kir.nodes import Buffer, Launch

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
