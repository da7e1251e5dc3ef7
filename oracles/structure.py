"""Oracles over the graph that a pass left."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg

from magi_fuzz.oracles.collectives import collective_fault
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.snapshot import Row, Snapshot
from magi_fuzz.program.tensors import dtype_name, is_plain_tensor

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
    # With no output node a graph returns None.
    returned = [row.args[0] for row in graph.rows if row.op == "output"] or [None]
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
    # A pass that builds a new graph keeps no node, and then the messages tell the calls apart.
    old_messages, new_messages = (list(map(_message, rows)) for rows in (wanted, got))
    is_shuffled = old_messages != new_messages and sorted(old_messages) == sorted(new_messages)
    if is_shuffled or kept != [row.node for row in wanted if row.node in kept]:
        return _invalid(f"calls of {wanted[0].name} were reordered", "effects")
    return _invalid(title, "collectives") if (title := collective_fault(before, after)) else None


def _message(row: Row) -> str:
    return "".join(argument for argument in row.args if isinstance(argument, str))


def _summary(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "a Python number"
    return f"{dtype_name(value.dtype)}{list(value.shape)}"


def _has_other_type(recorded: Any, computed: Any) -> bool:
    if not isinstance(recorded, torch.Tensor):
        return isinstance(recorded, torch.types.py_sym_types) and isinstance(computed, torch.Tensor)
    if not isinstance(computed, torch.Tensor):
        return True
    if recorded.dtype != computed.dtype or recorded.dim() != computed.dim():
        return True
    return any(type(size) is int and size != real for size, real in zip(recorded.shape, computed.shape, strict=True))


def _has_other_strides(recorded: torch.Tensor, computed: torch.Tensor) -> bool:
    return any(
        type(ours) is type(real) is int and ours != real and (type(size) is not int or size > 1)
        for ours, real, size in zip(recorded.stride(), computed.stride(), computed.shape, strict=True)
    )


class MetaWatch:
    """Given to a running Snapshot, it notes the nodes whose recorded type, device or strides are wrong."""

    def __init__(self, strides: bool = True) -> None:
        self._strides = strides
        self._recorded: dict[Node, Any] = {}
        self._wrong: list[tuple[Row, Difference]] = []

    def __bool__(self) -> bool:
        return bool(self._wrong)

    def __call__(self, row: Row, computed: Any) -> None:
        self._recorded[row.node] = recorded = row.recorded
        if _has_other_type(recorded, computed):
            self._note(row, "", _summary(recorded), _summary(computed))
        elif not isinstance(recorded, torch.Tensor):
            return
        elif recorded.device != computed.device:
            self._note(row, "device", f"a tensor on {recorded.device}", f"one on {computed.device}")
        elif (
            self._strides and is_plain_tensor(computed) and computed.numel() and _has_other_strides(recorded, computed)
        ):
            self._note(row, "strides", f"strides {list(recorded.stride())}", f"strides {list(computed.stride())}")

    def _note(self, row: Row, cause: str, recorded: str, real: str) -> None:
        title = f"node {row.node.name} is recorded as {recorded}, but computes {real}"
        self._wrong.append((row, Difference("stale-meta", title, real, recorded, cause=cause)))

    def newly_stale(self, earlier: MetaWatch) -> Difference | None:
        """`earlier` has watched the graph before the pass, where torch's own metadata is sometimes wrong."""
        causes, values = {each.cause for _, each in earlier._wrong}, {id(row.recorded) for row, _ in earlier._wrong}
        for row, difference in sorted(self._wrong, key=lambda pair: pair[1].cause) if "" not in causes else ():
            if difference.cause != "strides":
                if difference.cause not in causes:
                    return difference
            elif id(row.recorded) not in values and not self._is_as_torch_would_record(row):
                return difference
        return None

    def _is_as_torch_would_record(self, row: Row) -> bool:
        """A fake kernel often lays out its result otherwise than the real one, and a pass cannot know better."""
        mode = getattr(row.recorded, "fake_mode", None)
        if mode is None or row.op not in ("call_function", "call_method"):
            return row.op == "call_module"
        try:
            args, kwargs = map_arg((row.args, row.kwargs), self._recorded.__getitem__)
            with mode, enable_python_dispatcher(), torch.no_grad():
                call = getattr(torch.Tensor, row.target) if row.op == "call_method" else row.target
                return not _has_other_strides(row.recorded, call(*args, **kwargs))
        except Exception:  # its operands have no metadata to go by
            return False


def instability(results: Sequence[Any], form: Callable[[Any], object], again: Any) -> Difference | None:
    """`results` are what the pass made of copies of one input. `again` applies it, if it is declared idempotent."""
    first, *others = map(form, results)
    if any(other != first for other in others):
        return Difference("unstable", "the pass makes different graphs from the same input", cause="repeat")
    if again and form(again(results[0])) != first:
        return Difference("unstable", "the pass is declared idempotent, but changes its own result", cause="again")
    return None
