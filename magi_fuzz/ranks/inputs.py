"""Each rank's inputs, from those of rank 0. Saved cases depend on both rules, so they never change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from magi_fuzz.oracles.collectives import operands_of
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.program.tensors import duplicate, storage_key, whole_storage


def replicated_inputs(graph: Snapshot) -> set[int]:
    """Those that meet the result of a collective, as a norm's weight and a residual do, other than in a matmul."""
    inputs = [row.node for row in graph.rows if row.op == "placeholder"]
    sources: dict[Any, set[int]] = {node: {at} for at, node in enumerate(inputs)}
    gathered, found = set(), set()
    for row in graph.rows:
        operands = operands_of(row)
        name = str(row.args[0]) if row.name.startswith("auto_functionalized") else row.name
        sources.setdefault(row.node, set().union(*(sources[each] for each in operands)))
        if re.search("all_?reduce|all_?gather|reduce_scatter", name):
            sources[row.node] = set()
            gathered.add(row.node)
        elif gathered.intersection(operands) and not re.search("mm$|matmul|linear", name):
            found |= sources[row.node]
            gathered.add(row.node)
    return found


def inputs_of_rank(rank: int, inputs: Sequence[Any], replicated: set[int]) -> list[Any]:
    """Rank r has `x.roll(r)` for each storage, plus r if it holds floats."""
    copies = duplicate([each.detach() if isinstance(each, torch.Tensor) else each for each in inputs])
    tensors = {at: each for at, each in enumerate(copies) if isinstance(each, torch.Tensor)}
    same = {storage_key(each) for at, each in tensors.items() if at in replicated}
    own = {storage_key(each): each for each in tensors.values() if storage_key(each) not in same}
    with torch.utils._mode_utils.no_dispatch():
        for flat in map(whole_storage, own.values() if rank else ()):
            flat.copy_(flat.double().roll(rank) + rank if flat.is_floating_point() else flat.roll(rank))
    return copies
