"""The process group, and the calls of collectives that every real backend takes."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from magi_fuzz.errors import UsageError
from magi_fuzz.program import ops
from magi_fuzz.program.semantics import UNDEFINED, Undefined

_SPACE = "_c10d_functional"
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64)
_own_groups: list[Any] = []


def _is_unfit(x: torch.Tensor, reduction: str = "sum", size: int | None = None, is_split: bool = False) -> bool:
    ranks = dist.get_world_size()
    reductions = ("sum", "max", "min", "avg")[: 3 + x.is_floating_point()]
    has_rows = x.dim() > 0 and not (is_split and len(x) % ranks)
    is_fit = x.dtype in _DTYPES and x.numel() > 0 and x.is_contiguous() and reduction in reductions
    return not is_fit or (size is not None and not (size == ranks and has_rows))


def _is_uneven(x: torch.Tensor, received: list[int], sent: list[int], group: str) -> bool:
    """All ranks run one graph, and so must send what they receive."""
    return _is_unfit(x, size=len(sent), is_split=True) or not received == sent == [len(x) // len(sent)] * len(sent)


_RULES: dict[str, Any] = {
    "all_reduce": lambda x, reduction, group: _is_unfit(x, reduction),
    "all_gather_into_tensor": lambda x, size, group: _is_unfit(x, size=size),
    "reduce_scatter_tensor": lambda x, reduction, size, group: _is_unfit(x, reduction, size, is_split=True),
    "all_to_all_single": _is_uneven,
    "wait_tensor": lambda x: False,
}


def join_group(ranks: int) -> None:
    """As rank 0 of a fake group, which reaches no other process. One that the user's file has made is kept."""
    if dist.is_initialized() and dist.get_world_size() != ranks:
        if dist.group.WORLD not in _own_groups:
            raise UsageError(f"it has ranks={ranks}, but the process group has {dist.get_world_size()}")
        dist.destroy_process_group()
    if not dist.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
        _own_groups[:] = [dist.group.WORLD]
    ops.allow(f"{_SPACE}::{name}" for name in _RULES)
    for name, rule in _RULES.items():
        UNDEFINED[f"{_SPACE}::{name}"] = Undefined("a collective that a real backend may refuse", rule)
