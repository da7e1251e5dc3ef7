"""The source of the kernels that Inductor generates, for a GPU or a CPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

_EMBEDDED = re.compile(r"= async_compile\.\w+\(.*?'''(.*?)'''", re.DOTALL)


def _trimmed(source: str) -> str:
    """A Triton kernel and its local helpers, without the imports and the long heuristics decorator."""
    parts = source.split("@triton_heuristics.", 1)
    kept = [part[part.index("@triton.jit") :] for part in parts if "@triton.jit" in part]
    return "".join(kept or parts).strip() + "\n"


def kernels_as_strings() -> Any:
    """A patch. In torch 2.16 a wrapper would otherwise hold its Triton kernels as its own code."""
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    return mock.patch.object(PythonWrapperCodegen, "defines_triton_kernels_as_code", lambda self: False, create=True)


@contextmanager
def recorded_code(is_on: bool = True) -> Iterator[list[str]]:
    """Yields a list that fills with each kernel generated inside, even one that then fails to compile."""
    from torch._inductor.graph import GraphLowering

    kernels: list[str] = []

    def record(wrapper: str) -> None:
        kernels.extend(map(_trimmed, _EMBEDDED.findall(wrapper)))

    with ExitStack() as stack:
        if is_on:
            stack.enter_context(mock.patch.object(GraphLowering, "save_output_code", record))
            stack.enter_context(kernels_as_strings())
        yield kernels
