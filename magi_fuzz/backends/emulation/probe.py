"""One small program whose answer is known, to show that the patches fit this torch and Triton."""

import torch
from torch.fx import symbolic_trace

from ..generated_code import recorded_code
from . import inductor


def _program(x: torch.Tensor) -> tuple[torch.Tensor]:
    """A masked load, a libdevice call and a reduction."""
    return (x.tanh().amax(1),)


def run_known_kernel() -> None:
    x = torch.linspace(-2, 2, 3 * 13, dtype=torch.float32).reshape(3, 13)
    with recorded_code() as kernels:
        (result,) = inductor.compile_graph(symbolic_trace(_program), [x])(x)
    if not kernels:
        raise RuntimeError("Inductor generated no Triton kernel")
    if not torch.allclose(result, _program(x)[0]):
        raise RuntimeError("a known kernel gave a wrong result")
