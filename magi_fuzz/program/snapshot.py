"""An FX graph as it stood at one moment. It stays runnable whatever a pass then does to the graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops import auto_functionalize
from torch.fx import GraphModule, Node, map_arg

from magi_fuzz.program import control, floats

# torch's own cannot run under a dispatch mode, as the noise envelope needs.
_HIGHER_ORDER: dict[Any, Callable[..., Any]] = {
    torch.ops.higher_order.cond: control.cond,
    torch.ops.higher_order.while_loop: control.while_loop,
    auto_functionalize.auto_functionalized: auto_functionalize.auto_functionalized_dense,
    auto_functionalize.auto_functionalized_v2: auto_functionalize.auto_functionalized_v2_dense,
}


class Row(NamedTuple):
    node: Node
    op: str
    # For `get_attr` and `call_module`, the attribute itself, or the Snapshot of a subgraph.
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    recorded: Any

    @property
    def name(self) -> str:
        """The op without its spelling or overload."""
        if isinstance(self.target, str):
            return self.target
        name = getattr(self.target, "_opname", None) or getattr(self.target, "__name__", type(self.target).__name__)
        return str(name)


class Snapshot:
    def __init__(self, module: GraphModule, meta_key: str) -> None:
        self.meta_key = meta_key
        self.rows = [
            Row(
                node,
                node.op,
                self._attribute(module, node) if node.op in ("get_attr", "call_module") else node.target,
                node.args,
                node.kwargs,
                node.meta.get(meta_key),
            )
            for node in module.graph.nodes
        ]

    def _attribute(self, module: GraphModule, node: Node) -> Any:
        found = operator.attrgetter(str(node.target))(module)
        return Snapshot(found, self.meta_key) if node.op == "get_attr" and isinstance(found, GraphModule) else found

    def all_rows(self) -> Iterator[Row]:
        """With those of subgraphs."""
        for row in self.rows:
            if type(row.target) is Snapshot:
                yield from row.target.all_rows()
            yield row

    def calls(self) -> Iterator[Row]:
        return (row for row in self.all_rows() if row.op.startswith("call"))

    def __call__(self, *arguments: Any, watch: Callable[[Row, Any], None] | None = None) -> Any:
        values: dict[Node, Any] = {}
        look_up, remaining = values.__getitem__, iter(arguments)
        for row in self.rows:
            node, op, target, args, kwargs, _ = row
            if op == "placeholder":
                result = next(remaining)
            elif op == "get_attr":
                result = functools.partial(target, watch=watch) if type(target) is Snapshot else target
            elif op == "output":
                return map_arg(args[0], look_up)
            else:
                args, kwargs = map_arg(args, look_up), map_arg(kwargs, look_up) if kwargs else kwargs
                if op == "call_method":
                    result = getattr(args[0], target)(*args[1:], **kwargs)
                elif isinstance(target, torch._ops.HigherOrderOperator) and target in _HIGHER_ORDER:
                    result = _HIGHER_ORDER[target](*args, **kwargs)
                else:
                    result = target(*args, **kwargs)
                    if type(result) is float:
                        result = floats.filtered(target, args, result)
            values[node] = result
            if watch is not None:
                watch(row, result)
        return None

    def form(self) -> list[Hashable]:
        """Equal for two graphs that differ only in their nodes' names and identities."""
        position = {row.node: index for index, row in enumerate(self.rows)}

        def freeze(value: Any) -> Hashable:
            if isinstance(value, Node):
                return ("node", position.get(value))
            if isinstance(value, Snapshot):
                return tuple(value.form())
            if isinstance(value, list | tuple):
                return tuple(map(freeze, value))
            if isinstance(value, dict):
                return tuple(sorted((key, freeze(item)) for key, item in value.items()))
            if isinstance(value, slice):
                return ("slice", freeze((value.start, value.stop, value.step)))
            if isinstance(value, str | int | float | torch.dtype | torch.device | torch.memory_format | None):
                return repr(value)
            if isinstance(value, torch._ops.OperatorBase):
                return value
            # A pass may make a fresh closure or object each time it runs.
            return (getattr(value, "__module__", None), getattr(value, "__name__", type(value).__name__))

        return [
            row.op if row.op == "placeholder" else (row.op, freeze((row.target, row.args, row.kwargs)))
            for row in self.rows
        ]

    def differs_from(self, other: Snapshot) -> bool:
        """Whether the structure, or a recorded shape or dtype, differs."""
        our_rows, their_rows = list(self.all_rows()), list(other.all_rows())
        if len(our_rows) != len(their_rows):
            return True
        pairs = list(zip(our_rows, their_rows, strict=True))
        if all(all(map(operator.is_, ours, theirs)) for ours, theirs in pairs):
            return False
        retyped = any(_type_of(ours.recorded) != _type_of(theirs.recorded) for ours, theirs in pairs)
        return retyped or self.form() != other.form()


def _type_of(recorded: Any) -> Hashable:
    return (str(recorded.shape), recorded.dtype) if isinstance(recorded, torch.Tensor) else None


def graph_modules(module: GraphModule) -> list[GraphModule]:
    """The module and its subgraphs."""
    return [each for each in module.modules() if isinstance(each, GraphModule)]
