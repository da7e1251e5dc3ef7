"""Which lines of a pass changed the graph. Two failures from different lines are different faults."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.fx import Graph, Interpreter, Node, Tracer
from torch.utils._pytree import tree_flatten

from magi_fuzz.kir import mutator, visitor
from magi_fuzz.targets import ownership

Line = tuple[str, int]

_IR_FILES = (*ownership.FX_CORE, mutator.__file__, visitor.__file__)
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
# How much an edit says about the rewrite.
_WEIGHTS, _REPLACING, _REBUILDING = {"erase_node": 1, "create_node": 2}, 3, 5


def _arguments(frame: FrameType) -> list[Any]:
    code = frame.f_code
    return [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]


def _node_of(value: Any) -> Node | None:
    """Of a Proxy, or of a framework's wrapper of one."""
    node = getattr(value, "node", None) if "Proxy" in type(value).__name__ else None
    return node if isinstance(node, Node) else None


@dataclass
class _Visit:
    """An interpreter's turn at one node. ExportPass and Transformer build each node anew, changed or not."""

    frame: FrameType
    interpreter: Interpreter
    node: Node
    # Those that led to an edit or to the copy, that replaced an argument, and that gave the result.
    lines: set[Line] = field(default_factory=set)
    has_edits: bool = False

    def is_copied_by(self, new: Node) -> bool:
        old = self.node
        if (new.op, new.target) != (old.op, old.target):
            return False
        before, after = (tree_flatten((list(each.args), dict(each.kwargs)))[0] for each in (old, new))
        return len(before) == len(after) and all(map(self._becomes, before, after))

    def _becomes(self, old: Any, new: Any) -> bool:
        if isinstance(old, Node):  # a framework may keep a constant or a size as it is, with no proxy
            return _node_of(self.interpreter.env.get(old)) in (None, new)
        return old is new or repr(old) == repr(new)


class EditWatch:
    """Collects every line, in frames below the one that enters it, that led to a change of a graph or kernel."""

    def __init__(self) -> None:
        self._erasing: set[Line] = set()
        self._other: set[Line] = set()
        self._ownership = ownership.Ownership()
        self._visits: list[_Visit] = []
        # The lines that made an edit themselves, with its weight, the latest last.
        self._innermost: dict[Line, int] = {}

    @property
    def main_line(self) -> Line | None:
        """The last that replaced a node or an argument; failing that, that made one; failing that, that erased one."""
        lines = self.lines
        return max(
            (line for line in reversed(self._innermost) if line in lines), key=self._innermost.__getitem__, default=None
        )

    @property
    def lines(self) -> frozenset[Line]:
        return frozenset(self._erasing | self._other)

    @property
    def tidying(self) -> frozenset[Line]:
        """The lines that only erased nodes, in a rewrite that also did something else."""
        return frozenset(self._erasing - self._other if self._other else ())

    def _is_machinery(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return (
            file.startswith(_IR_FILES)
            or ownership.is_standard(file)
            or self._ownership.is_framework(frame.f_code, frame.f_globals)
        )

    def _callers(self, frame: FrameType) -> Iterator[FrameType]:
        caller = frame.f_back
        while caller is not None and caller is not self._base and caller.f_code not in _EDITORS:
            yield caller
            caller = caller.f_back

    def _path(self, frame: FrameType, top: FrameType | None = None) -> list[Line]:
        """The innermost first."""
        lines: list[Line] = []
        for caller in self._callers(frame):
            if caller.f_code is Tracer.trace.__code__ and isinstance(caller.f_locals.get("root"), torch.nn.Module):
                lines.clear()  # they are the program's, which the pass traces
            elif not self._is_machinery(caller):
                lines.append((caller.f_code.co_filename, caller.f_lineno))
            if caller is top:
                break
        return lines

    def _weigh(self, path: list[Line], weight: int) -> None:
        for line in path[:1]:
            self._innermost[line] = max(weight, self._innermost.pop(line, 0))

    def _on_edit(self, frame: FrameType) -> Any:
        name, visit = frame.f_code.co_name, self._visits[-1] if self._visits else None
        edited = _arguments(frame)[0]
        is_bookkeeping = name == "__setattr__" and _arguments(frame)[1] not in ("op", "target", "args", "kwargs")
        if visit is None or visit.node.graph is getattr(edited, "graph", edited):
            (self._erasing if name == "erase_node" else self._other).update(lines := self._path(frame))
            self._weigh(lines, 0 if is_bookkeeping else _WEIGHTS.get(name, _REPLACING))
            return None
        if is_bookkeeping:
            return None
        visit.lines.update(lines := self._path(frame, visit.frame))
        visit.has_edits |= bool(lines) and name != "create_node"

        def on_created(frame: FrameType, event: str, node: Any) -> None:
            if event == "return" and lines and isinstance(node, Node) and node.op != "get_attr":
                is_new = not (node.op == visit.node.op == "output" or visit.is_copied_by(node))
                visit.has_edits |= is_new
                self._weigh(lines if is_new else [], _REBUILDING)

        frame.f_trace_lines = False
        return on_created if name == "create_node" else None

    def _on_visit(self, frame: FrameType, interpreter: Interpreter, node: Node) -> Any:
        self._visits.append(visit := _Visit(frame, interpreter, node))

        def on_end(frame: FrameType, event: str, result: Any) -> None:
            if event != "return":
                return
            self._visits.pop()
            # A rule that removes a node returns another, and makes nothing.
            new = _node_of(result)
            is_replaced = new is not None and node.op.startswith("call") and not visit.is_copied_by(new)
            if not self._is_machinery(frame):
                visit.lines.add((frame.f_code.co_filename, frame.f_lineno))
            if visit.lines and (visit.has_edits or is_replaced):
                self._other.update(visit.lines, self._path(frame))
                self._weigh(sorted(visit.lines)[-1:], _REBUILDING - 1)

        frame.f_trace_lines = False
        return on_end

    def _on_hook(self, frame: FrameType, visit: _Visit) -> Any:
        """Several rules may each replace an argument, and share the line that makes the node."""
        file, given, line = frame.f_code.co_filename, _arguments(frame), frame.f_lineno

        def on_line(frame: FrameType, event: str, result: Any) -> Any:
            nonlocal given, line
            now = _arguments(frame)
            is_result = event == "return" and _node_of(result) is not None
            if is_result or any(old is not new for old, new in zip(given, now, strict=True)):
                visit.lines.add((file, frame.f_lineno if is_result else line))
            given, line = now, frame.f_lineno
            return on_line

        return on_line

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, visits = frame.f_code, self._visits
        if code in _EDITORS:
            return self._on_edit(frame)
        if code.co_name == "run_node":
            match _arguments(frame):
                case [Interpreter() as interpreter, Node() as node] if not (visits and visits[-1].node is node):
                    return self._on_visit(frame, interpreter, node)
        elif visits and code.co_varnames[:1] == ("self",) and not self._is_machinery(frame):
            owner = frame.f_locals.get("self")
            if owner is visits[-1].interpreter or any(map(ownership.retraces, type(owner).__mro__[1:])):
                return self._on_hook(frame, visits[-1])
        return None

    def __enter__(self) -> None:
        self._base: FrameType | None = sys._getframe(1)
        self._previous = sys.gettrace()
        sys.settrace(self._on_call)

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._previous)
        self._base = None
        self._visits.clear()
