"""Features of the calls that a pass rewrote. They tell cases apart where the pass takes one path for all."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.fx import Node

from magi_fuzz.program.snapshot import Row, Snapshot

_HUGE = 2**31


def _roughly(argument: Any) -> Hashable:
    if isinstance(argument, Node):
        return "node"
    if isinstance(argument, list | tuple):
        return tuple(map(_roughly, argument[:2]))
    if isinstance(argument, slice):
        return _roughly(argument.start), _roughly(argument.stop), _roughly(argument.step)
    if type(argument) is int:
        return "huge" if argument >= _HUGE else max(min(argument, 2), -2)
    return "float" if type(argument) is float else str(argument)


def _features(row: Row) -> Iterator[Hashable]:
    name, value = row.name, row.recorded
    literals = [(key, _roughly(argument)) for key, argument in (*enumerate(row.args), *row.kwargs.items())]
    yield from ((name, literal) for literal in literals)
    if isinstance(value, torch.Tensor):
        yield name, str(value.dtype)
        yield name, len(literals), min(value.dim(), 3)


def call_features(before: Snapshot, after: Snapshot) -> Iterator[Hashable]:
    """For each call that went or became another op: its literals, roughly, and its dtype and rank."""
    kept = {row.node: row.target for row in after.calls()}
    for row in before.calls():
        if kept.get(row.node) != row.target:
            yield from _features(row)
