"""Runs one graph on every rank at once, with torch's LocalTensorMode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from magi_fuzz.oracles.observation import Observation, outputs_of
from magi_fuzz.oracles.references import REFERENCES, by_reference
from magi_fuzz.program.defined import PlainDispatchMode


def _python_kernel_key(op: Any) -> Any:
    """Only a kernel in Python can be given the tensors of all ranks."""
    name = op.name().replace("::", "/")
    keys = [key for key in ("CPU", "CompositeExplicitAutograd") if f"{name}/{key}" in torch.library._impls]
    is_custom = op.namespace not in ("aten", "prims", "prim", "c10d")
    return getattr(torch._C.DispatchKey, keys[0]) if keys and is_custom else None


class _IntoCustomOps(PlainDispatchMode):
    """A custom op may hold a collective, and so cannot run for one rank after another."""

    def __init__(self, spread: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._spread = spread

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "_c10d_functional":
            return op(*tree_map_only(torch.Tensor, self._spread, args), **kwargs)
        if op in REFERENCES:
            with self:
                return by_reference(op, *args, **kwargs)
        if (key := _python_kernel_key(op)) is not None:
            with self:
                return op._op_dk(key, *args, **kwargs)
        return op(*args, **kwargs)


def observe_ranks(graph: Callable[..., Any], inputs: Sequence[Sequence[Any]]) -> list[Observation]:
    """`inputs` are those of each rank."""
    from torch.distributed._local_tensor import LocalTensor, LocalTensorMode

    ranks = range(len(inputs))

    def spread(tensor: torch.Tensor) -> torch.Tensor:
        """A constant is alike on every rank."""
        return tensor if isinstance(tensor, LocalTensor) else LocalTensor({rank: tensor.clone() for rank in ranks})

    def part(value: Any, rank: int) -> Any:
        if isinstance(value, torch.SymInt):
            return value.node._local_ints[rank] if hasattr(value.node, "_local_ints") else int(value)
        return value._local_tensors[rank] if isinstance(value, LocalTensor) else value

    together = zip(*inputs, strict=True)
    given = [LocalTensor(dict(enumerate(each))) if isinstance(each[0], torch.Tensor) else each[0] for each in together]
    with LocalTensorMode(len(inputs)), _IntoCustomOps(spread):
        outputs = outputs_of(graph(*given))
    return [Observation([part(each, rank) for each in outputs], inputs[rank], (), ()) for rank in ranks]
