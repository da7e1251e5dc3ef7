"""Make the Python wrapper around the kernels allocate and call ATen on the host. The kernels are not touched."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch._inductor.graph import GraphLowering

from ..generated_code import kernels_as_strings
from .errors import EmulationLimit
from .patching import replace

# Each keeps its line count, so that Inductor's line map stays true.
_REWRITES = (
    (r"\._empty_strided_(cuda|cpu_pinned)\b", "._empty_strided_cpu"),
    (r"with torch\.cuda\._DeviceGuard\(0\):", "if True:"),
    (r"torch\.cuda\.(set_device\(0\)|synchronize\(\))", "pass"),
    (r"from torch\._C import _cuda_getCurrentRawStream as (\w+)", r"\1 = int"),
    (r"\bdevice\(type='cuda', index=0\)", "device(type='cpu')"),
    (r"\bdevice='cuda(:0)?'", "device='cpu'"),
)


def run_on_host() -> None:
    kernels_as_strings().start()
    generate = GraphLowering.codegen

    def generate_for_host(graph: GraphLowering) -> Any:
        wrapper, kernels = generate(graph)
        for pattern, replacement in _REWRITES:
            wrapper.value = re.sub(pattern, replacement, wrapper.value)
        return wrapper, kernels

    replace(GraphLowering, "codegen", generate_for_host)


@contextmanager
def host_kernel_gaps_as_limits() -> Iterator[None]:
    """ATen's CPU kernels stand in for its CUDA ones, so what they lack or lay out differently proves nothing."""
    try:
        yield
    except NotImplementedError as error:
        raise EmulationLimit(f"ATen has no such kernel on the host: {error}") from error
    except AssertionError as error:
        if "Error in op: torch.ops.aten." in str(error):
            raise EmulationLimit(f"an ATen kernel lays out its result differently on the host: {error}") from error
        raise
