"""The sorts of call that a pass rewrote. Coverage cannot tell them apart where the pass fails to."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.fx import Node

from magi_fuzz.program.snapshot import Row, Snapshot

_HUGE = 2**31


def _sort_of(argument: Any) -> Hashable:
    if isinstance(argument, Node):
        return "node"
    if isinstance(argument, list | tuple):
        return tuple(map(_sort_of, argument[:2]))
    if isinstance(argument, slice):
        return _sort_of(argument.start), _sort_of(argument.stop), _sort_of(argument.step)
    if type(argument) is int:
        return "huge" if argument >= _HUGE else max(min(argument, 2), -2)
    return "float" if type(argument) is float else str(argument)


def _sorts(row: Row) -> Iterator[Hashable]:
    name, value = row.name, row.recorded
    literals = [(key, _sort_of(argument)) for key, argument in (*enumerate(row.args), *row.kwargs.items())]
    yield from ((name, literal) for literal in literals)
    if isinstance(value, torch.Tensor):
        yield name, value.dtype
        yield name, len(literals), min(value.dim(), 3)


def call_features(before: Snapshot, after: Snapshot) -> Iterator[Hashable]:
    """For each call that went or became another op: its literals, roughly, and its dtype and rank."""
    kept = {row.node: row.target for row in after.calls()}
    for row in before.calls():
        if kept.get(row.node) != row.target:
            yield from _sorts(row)
