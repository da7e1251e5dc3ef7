"""The numbers of tokens that a graph is compiled for, as vLLM gives them to a pass. Repro scripts copy these."""

from __future__ import annotations

import collections
from typing import Any

import torch

# vLLM's usual limit on the tokens of a batch.
WIDEST = 8192


def compile_range(start: int, end: int) -> Any:
    """Both ends are in it."""

    class Range(collections.namedtuple("Range", ("start", "end"))):
        def is_single_size(self) -> bool:
            return bool(self.start == self.end)

        def __contains__(self, size: Any) -> bool:
            return bool(self.start <= size) and bool(size <= self.end)

    return Range(start, end)


def token_counts(module: Any) -> list[Any]:
    """The first size of what the graph computes. Its inputs, and views of them, may be weights."""
    given, computed = list[Any](), list[Any]()
    for node in module.graph.nodes:
        name = getattr(node.target, "_opname", getattr(node.target, "__name__", node.target))
        is_weight = name in ("t", "permute", "transpose") and node.args[0].op in ("placeholder", "get_attr")
        values = torch.utils._pytree.tree_leaves(node.meta.get("val", node.meta.get("example_value")))
        found = [each for each in values if isinstance(each, torch.Tensor) and each.dim()]
        # What a collective spreads over the ranks has fewer rows than there are tokens.
        if not is_weight and "wait" not in str(name) and "scatter_tensor" not in str(name):
            (computed if node.op.startswith("call") else given).extend(found)
    tensors = [each for each in computed if each.dim() > 1] or computed or given
    return [each.shape[0] for each in tensors] or [1]


def range_for(function: Any, module: Any) -> Any:
    """One that holds the graph's sizes and that the pass accepts, or None. Other sizes then get another graph."""
    sizes = token_counts(module)
    hints = [size if isinstance(size, int) else size.node.hint for size in sizes]
    if None in hints or min(hints) < 1:
        return None
    low, high = min(hints), max(hints)
    starts = (1, 2 ** (low - 1).bit_length() // 2 + 1, low)
    ends = (max(WIDEST, high), 2 ** (high - 1).bit_length(), high)
    widest_first = [compile_range(start, end) for start in starts for end in ends]
    is_static = all(isinstance(size, int) for size in sizes)
    accepts = getattr(function, "is_applicable_for_range", bool)
    found = next(filter(accepts, widest_first[::-1] if is_static else widest_first), None)
    # Asking adds the guards.
    return found if found and all(size in found for size in sizes) else None
