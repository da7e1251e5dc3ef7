"""Which lines of a pass changed the graph. Two failures from different lines are different faults."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import torch.fx
from torch.fx import Graph, Node

from magi_fuzz.kir import mutator, visitor

Line = tuple[str, int]

_FX_FOLDER = os.path.dirname(torch.fx.__file__) + os.sep
_IR_FILES = {_FX_FOLDER + name for name in ("graph.py", "node.py", "graph_module.py")} | {
    mutator.__file__,
    visitor.__file__,
}
_EDITORS = frozenset(
    function.__code__
    for owner, names in (
        (Graph, ("create_node", "erase_node")),
        (Node, ("__setattr__", "replace_all_uses_with", "replace_input_with", "insert_arg", "prepend", "append")),
        (mutator.Mutator, ("insert_before", "insert_after", "replace", "remove")),
    )
    for function in (getattr(owner, name) for name in names)
    if hasattr(function, "__code__")
)


class EditWatch:
    """Collects every line, in frames below the one that enters it, that led to a change of a graph or kernel."""

    def __init__(self) -> None:
        self._erasing: set[Line] = set()
        self._other: set[Line] = set()

    @property
    def lines(self) -> frozenset[Line]:
        return frozenset(self._erasing | self._other)

    @property
    def tidying(self) -> frozenset[Line]:
        """The lines that only erased nodes, in a rewrite that also did something else."""
        return frozenset(self._erasing - self._other if self._other else ())

    def __enter__(self) -> None:
        base = sys._getframe(1)

        def on_call(frame: FrameType, event: str, argument: Any) -> None:
            if frame.f_code not in _EDITORS:
                return
            caller, lines = frame.f_back, self._erasing if frame.f_code.co_name == "erase_node" else self._other
            while caller is not None and caller is not base and caller.f_code not in _EDITORS:
                # A graph's own code, which a pass may trace, gets a new file name each time.
                if caller.f_code.co_filename not in _IR_FILES and not caller.f_code.co_filename.startswith("<"):
                    lines.add((caller.f_code.co_filename, caller.f_lineno))
                caller = caller.f_back

        self._previous = sys.gettrace()
        sys.settrace(on_call)

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._previous)
