"""An FX graph as it stood at one moment. It stays runnable whatever a pass then does to the graph."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops import auto_functionalize
from torch.fx import GraphModule, Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from magi_fuzz.program import control, interpreter
from magi_fuzz.program.tensors import duplicate, is_plain_tensor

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
    # For `get_attr` and `call_module`, a copy of the attribute, or the Snapshot of a subgraph.
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    recorded: Any

    @property
    def name(self) -> str:
        """The op without its spelling or overload."""
        if isinstance(self.target, str):
            return self.target
        return str(getattr(self.target, "_opname", "") or getattr(self.target, "__name__", type(self.target).__name__))


# Repro scripts hold a copy of this function, so it needs only torch.
def has_own_call(module: Any) -> bool:
    """Whether calling a GraphModule does more than run its graph, as with a hook or a subclass's `__call__`."""
    subclasses = type(module).mro()[1 : type(module).mro().index(torch.fx.GraphModule)]
    overrides = any("__call__" in vars(each) for each in subclasses)
    return overrides or "forward" in vars(module) or bool(module._forward_hooks or module._forward_pre_hooks)


class Snapshot:
    def __init__(self, module: GraphModule, meta_key: str) -> None:
        self.meta_key, self._copies = meta_key, dict[int, Any]()
        self._storages: dict[int, torch.UntypedStorage] = {}
        # Such a module is run as its user would, and its rows only describe it.
        self.called = module if has_own_call(module) else None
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
        if id(found) not in self._copies:
            is_graph = isinstance(found, GraphModule)
            self._copies[id(found)] = Snapshot(found, self.meta_key) if is_graph else copy_state(found, self._storages)
        return self._copies[id(found)]

    def all_rows(self) -> Iterator[Row]:
        """With those of subgraphs, and of the graphs inside any module that it calls."""
        for row in self.rows:
            if type(row.target) is Snapshot:
                yield from row.target.all_rows()
            elif isinstance(row.target, torch.nn.Module):
                for inner in graph_modules(row.target):
                    yield from Snapshot(inner, self.meta_key).rows
            yield row

    def named_buffers(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Its own copies, with the constants."""
        for row in self.rows:
            if isinstance(row.target, torch.nn.Module | Snapshot):
                yield from ((f"{row.node.target}.{name}", each) for name, each in row.target.named_buffers())
            elif row.op == "get_attr" and type(row.target) is torch.Tensor:
                yield str(row.node.target), row.target

    def calls(self) -> Iterator[Row]:
        return (row for row in self.all_rows() if row.op.startswith("call"))

    def __call__(self, *arguments: Any, watch: Callable[[Row, Any], None] | None = None) -> Any:
        if self.called is not None:
            return self.called(*arguments)
        values: dict[Node, Any] = {}
        look_up, remaining = values.__getitem__, iter(arguments)
        for row in self.rows:
            node, op, target, args, kwargs, _ = row
            if op == "placeholder":
                result = next(remaining, *args[:1])
            elif op == "get_attr":
                result = functools.partial(target, watch=watch) if type(target) is Snapshot else target
            elif op == "output":
                return map_arg(args[0], look_up)
            else:
                args, kwargs = map_arg(args, look_up), map_arg(kwargs, look_up) if kwargs else kwargs
                if op == "call_method":
                    result = getattr(args[0], target)(*args[1:], **kwargs)
                elif type(target) is Snapshot:
                    names = [each.target for each in target.rows if each.op == "placeholder"]
                    result = target(*args, *(kwargs[name] for name in names if name in kwargs), watch=watch)
                elif isinstance(target, torch._ops.HigherOrderOperator) and target in _HIGHER_ORDER:
                    result = _HIGHER_ORDER[target](*args, **kwargs)
                else:
                    result = target(*args, **kwargs)
                    if type(result) is float:
                        result = interpreter.filtered_float(target, args, result)
            values[node] = result
            if watch is not None:
                watch(row, result)
        return None

    def form(self, with_state: bool = False) -> list[Hashable]:
        """Equal for two graphs that differ only in their nodes' names and identities, or else in their constants."""
        position = {row.node: index for index, row in enumerate(self.rows)}

        def freeze(value: Any) -> Hashable:
            if isinstance(value, Node):
                return ("node", position.get(value))
            if isinstance(value, Snapshot):
                return tuple(value.form(with_state))
            if with_state and isinstance(value, torch.Tensor):
                return _content(value)
            if with_state and isinstance(value, torch.nn.Module):
                return repr(value), value.training, freeze([*value.parameters(), *value.buffers()])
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
            row.op if row.op == "placeholder" else (row.op, freeze((row.target, *_bound(row)))) for row in self.rows
        ] + [self.called is None]

    def differs_from(self, other: Snapshot) -> bool:
        """Whether the structure, a constant or a recorded type differs. Names and lost metadata do not count."""
        our_rows, their_rows = list(self.all_rows()), list(other.all_rows())
        if len(our_rows) != len(their_rows) or self.called is not other.called:
            return True
        pairs = list(zip(our_rows, their_rows, strict=True))
        if all(all(map(operator.is_, ours, theirs)) for ours, theirs in pairs):
            return False
        retyped = any(_is_retyped(ours.recorded, theirs.recorded) for ours, theirs in pairs)
        return retyped or self.form(with_state=True) != other.form(with_state=True)


def copy_state(attribute: Any, storages: dict[int, torch.UntypedStorage] | None = None) -> Any:
    """A constant or a layer that a pass could change in place. Anything else is given back as it is."""
    with _disable_current_modes():
        if is_plain_tensor(attribute):
            (twin,) = duplicate([attribute], storages)
            twin = torch.nn.Parameter(twin, attribute.requires_grad) if type(attribute) is not torch.Tensor else twin
            vars(twin).update(vars(attribute))
            return twin
        is_layer = isinstance(attribute, torch.nn.Module) and type(attribute).__module__.startswith("torch.")
        if not is_layer or graph_modules(attribute):
            return attribute
        tensors = filter(is_plain_tensor, (*attribute.parameters(), *attribute.buffers()))
        return copy.deepcopy(attribute, {id(each): copy_state(each, storages) for each in tensors})


def _bound(row: Row) -> tuple[Any, Any]:
    """Tracing a Python function again spells out its keywords and defaults."""
    if inspect.isfunction(row.target):
        with contextlib.suppress(TypeError):
            (arguments := inspect.signature(row.target).bind(*row.args, **row.kwargs)).apply_defaults()
            return (), arguments.arguments
    return row.args, row.kwargs


def _type_of(tensor: torch.Tensor) -> Hashable:
    pairs = zip(tensor.shape, tensor.stride(), strict=True) if tensor.layout is torch.strided else ()
    strides = [stride for size, stride in pairs if type(size) is not int or size > 1]
    return str((tensor.shape, strides)), tensor.dtype, tensor.device


def _content(tensor: torch.Tensor) -> Hashable:
    if not is_plain_tensor(tensor):
        return _type_of(tensor)
    with _disable_current_modes():
        flat = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        return _type_of(tensor), hashlib.sha1(flat.view(torch.uint8).numpy().data).digest()


def _is_retyped(recorded: Any, earlier: Any) -> bool:
    if recorded is earlier or recorded is None or earlier is None:
        return False
    kinds = [_type_of(each) if isinstance(each, torch.Tensor) else None for each in (recorded, earlier)]
    return kinds[0] != kinds[1]


def graph_modules(module: torch.nn.Module) -> list[GraphModule]:
    """The module and its subgraphs."""
    return [each for each in module.modules() if isinstance(each, GraphModule)]
