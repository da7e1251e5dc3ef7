"""Run the Triton code that Inductor generates for an H100 on host tensors, with no GPU.

Importing this package loads no Triton and patches nothing. `install` patches the process for good, so it belongs in
a dedicated worker.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .errors import EmulationLimit, EmulationUnavailable, misfits_explained

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from magi_fuzz.kir.interpreter import Buffers
    from magi_fuzz.kir.kernel import Launch

__all__ = ["EmulationLimit", "EmulationUnavailable", "compile_graph", "install", "run_launch", "self_check"]


@functools.cache
def install() -> None:
    """Hand Inductor in this process over to the emulator. Raises `EmulationUnavailable` if the patches do not fit."""
    with misfits_explained():
        import triton  # noqa: F401  (first, since torch words its absence in many ways)

        from . import device, inductor

        device.pretend_h100()
        inductor.redirect()


def compile_graph(gm: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """A `torch.compile` backend for CPU tensors."""
    install()
    from . import inductor

    return inductor.compile_graph(gm, example_inputs)


def run_launch(launch: Launch) -> Buffers:
    """The buffers after a launch of a `kir` kernel, lowered to Triton."""
    install()
    from . import kernel

    return kernel.run_launch(launch)


def self_check() -> None:
    """Install, then take one kernel from graph to cubin to result. Raises `EmulationUnavailable` if any step fails."""
    install()
    with misfits_explained():
        from . import inductor

        inductor.run_known_kernel()
