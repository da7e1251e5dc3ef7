"""TorchScript with PyTorch's oneDNN fuser, as a `torch.compile` backend."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from magi_fuzz.errors import Unavailable
from magi_fuzz.program.tensors import duplicate

# The executor profiles one run, and optimises at the next.
_WARM_UP_CALLS = 2
_NEEDED = ("trace", "freeze", "enable_onednn_fusion", "onednn_fusion_enabled", "last_executed_optimized_graph")
_NUMBER_READS = ("item", torch.ops.aten._local_scalar_dense.default)


class NotFused(Exception):
    """The fuser did not get to work on this graph, so the result would say nothing about it."""


class _OnTensors(torch.nn.Module):
    """A trace takes only tensors, so sizes and numbers are fixed at those of one call."""

    def __init__(self, graph: Callable[..., Any], arguments: Sequence[Any]) -> None:
        super().__init__()
        self._graph, self._arguments = graph, arguments

    def forward(self, *tensors: torch.Tensor) -> Any:
        remaining = iter(tensors)
        return self._graph(*(next(remaining) if torch.is_tensor(given) else given for given in self._arguments))


@contextlib.contextmanager
def _fusing() -> Iterator[None]:
    jit: Any = torch.jit
    previous = jit.onednn_fusion_enabled()
    jit.enable_onednn_fusion(True)
    try:
        yield
    finally:
        jit.enable_onednn_fusion(previous)


def _run(module: GraphModule, arguments: Sequence[Any]) -> Any:
    jit: Any = torch.jit
    tensors = [argument for argument in arguments if torch.is_tensor(argument)]
    if any(tensor.requires_grad for tensor in tensors):
        raise NotFused("the oneDNN fuser is for inference")
    # A trace would bake in the number or the branch, and miss a later write that changes it.
    targets = (node.target for node in module.graph.nodes)
    if any(target in _NUMBER_READS or isinstance(target, torch._ops.HigherOrderOperator) for target in targets):
        raise NotFused("a trace cannot hold control flow or a number read from a tensor")
    with _fusing(), torch.no_grad():
        try:
            on_tensors = _OnTensors(module.forward, arguments).eval()
            traced = jit.trace(on_tensors, tuple(duplicate(tensors)), check_trace=False)
        except Exception as error:
            raise NotFused(f"TorchScript cannot trace it: {error}") from None
        # Without optimised numerics, which are free to round in other ways.
        frozen = jit.freeze(traced, optimize_numerics=False)
        for _ in range(_WARM_UP_CALLS):
            frozen(*duplicate(tensors))
        results = frozen(*tensors)
        if "oneDNNFusionGroup" not in str(jit.last_executed_optimized_graph()):
            raise NotFused("no oneDNN fusion group formed")
    return results


def compile_graph(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Traces at each call, since a trace holds only for the sizes that it saw."""
    return lambda *arguments: _run(module, arguments)


def self_check() -> None:
    """Raises Unavailable unless the fuser works here."""
    if missing := [name for name in _NEEDED if not hasattr(getattr(torch, "jit", None), name)]:
        raise Unavailable(
            f"torch {torch.__version__} has no torch.jit.{missing[0]}: TorchScript is deprecated, and its oneDNN fuser "
            "is gone from this release. Use an older torch, or --backend inductor."
        )
    probe = torch.fx.symbolic_trace(lambda x, y: ((x @ y).relu(),))
    try:
        _run(probe, (torch.ones(2, 2), torch.ones(2, 2)))
    except Exception as error:
        raise Unavailable(
            f"TorchScript's oneDNN fuser does not work in this build of torch {torch.__version__} ({error}). "
            "Use --backend inductor instead."
        ) from None
