"""Oracles over the graph that a pass left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph

from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.snapshot import Row, Snapshot
from magi_fuzz.program.tensors import dtype_name

# Effects that no result shows. A lost write shows in the results, and a proven `_assert_scalar` may go.
_UNSEEN_EFFECTS = frozenset({"_assert_async", "_assert", "_print"})


def _invalid(title: str, cause: str) -> Difference:
    return Difference("invalid-graph", title, cause=cause)


def lint(graphs: Iterable[Graph]) -> Difference | None:
    try:
        for graph in graphs:
            graph.lint()
    except Exception as error:
        return _invalid(f"the graph fails lint: {str(error).strip().splitlines()[0]}", "lint")
    return None


def _signature(graph: Snapshot) -> tuple[int, list[int]]:
    returned = [row.args[0] for row in graph.rows if row.op == "output"]
    counts = [len(values) if isinstance(values, list | tuple) else -1 for values in returned]
    return sum(row.op == "placeholder" for row in graph.rows), counts


def interface(before: Snapshot, after: Snapshot) -> Difference | None:
    """The graph takes and returns as many values as it did, and keeps its side effects in order."""
    (inputs, outputs), (new_inputs, new_outputs) = _signature(before), _signature(after)
    if inputs != new_inputs:
        return _invalid(f"the graph takes {new_inputs} inputs, expected {inputs}", "inputs")
    if outputs != new_outputs:
        return _invalid("the graph no longer returns the same number of values", "outputs")
    wanted, got = ([row for row in graph.calls() if row.name in _UNSEEN_EFFECTS] for graph in (before, after))
    if len(got) < len(wanted):
        return _invalid(f"a call of {wanted[0].name} was dropped", "effects")
    kept = [row.node for row in got if any(row.node is old.node for old in wanted)]
    if kept != [row.node for row in wanted if row.node in kept]:
        return _invalid(f"calls of {wanted[0].name} were reordered", "effects")
    return None


def _summary(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "a Python number"
    return f"{dtype_name(value.dtype)}{list(value.shape)}"


def _disagrees(recorded: Any, computed: Any) -> bool:
    if not isinstance(recorded, torch.Tensor):
        return isinstance(recorded, torch.SymInt | torch.SymFloat | torch.SymBool) and isinstance(
            computed, torch.Tensor
        )
    if not isinstance(computed, torch.Tensor):
        return True
    if recorded.dtype != computed.dtype or recorded.dim() != computed.dim():
        return True
    return any(type(size) is int and size != real for size, real in zip(recorded.shape, computed.shape, strict=True))


class MetaWatch:
    """Given to a running Snapshot, it keeps the first node whose recorded value is not what it computes."""

    def __init__(self) -> None:
        self.stale: Difference | None = None

    def __call__(self, row: Row, computed: Any) -> None:
        if self.stale is None and _disagrees(row.recorded, computed):
            recorded, real = _summary(row.recorded), _summary(computed)
            title = f"node {row.node.name} is recorded as {recorded}, but computes {real}"
            self.stale = Difference("stale-meta", title, real, recorded)


def stability(forms: Sequence[object]) -> Difference | None:
    """`forms` are what the pass made of copies of one input."""
    if any(form != forms[0] for form in forms):
        return Difference("unstable", "the pass makes different graphs from the same input", cause="repeat")
    return None


def idempotence(once: object, twice: object) -> Difference | None:
    if twice != once:
        return Difference("unstable", "the pass is declared idempotent, but changes its own result", cause="again")
    return None
