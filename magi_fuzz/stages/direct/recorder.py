"""Records the functional ATen calls that a program makes while it runs on real tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.shape_prop import TensorMetadata

from magi_fuzz.program.defined import PlainDispatchMode
from magi_fuzz.program.steps import map_leaves
from magi_fuzz.stages.direct.fakes import Fakes
from magi_fuzz.stages.stage import NeedsRealCapture, add_node, as_module

aten = torch.ops.aten


@dataclass(eq=False, slots=True)
class Entry:
    """A future node. Entries are cheap, and most of the dead ones never become nodes."""

    op: str
    target: Any
    args: Any
    kwargs: Any
    # A real tensor, a tuple or list of them, or a symbolic number.
    value: Any
    operands: list[Entry] = field(default_factory=list)


class Recorder(PlainDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        # A Python number has no identity to follow, so each computed one is replaced by a value that nothing else has.
        self.stand_ins: dict[int | float, Entry] = {}
        self._tensors: dict[int, Entry] = {}
        # Kept alive, as the entries' values are, so that no id is used again.
        self._twins: list[torch.Tensor] = []

    def add(self, op: str, target: Any, args: Any, kwargs: Any, value: Any) -> Entry:
        operands: list[Entry] = []
        args = tuple([self._trace(argument, operands, True) for argument in args])
        kwargs = {key: self._trace(argument, operands, True) for key, argument in kwargs.items()}
        entry = Entry(op, target, args, kwargs, value, operands)
        self.entries.append(entry)
        if isinstance(value, torch.Tensor):
            self._tensors[id(value)] = entry
        return entry

    def same_as(self, tensor: torch.Tensor, twin: torch.Tensor) -> torch.Tensor:
        """The twin, which stands for the tensor's entry."""
        self._tensors[id(twin)] = self.entry_of(tensor)
        self._twins.append(twin)
        return twin

    def entry_of(self, tensor: torch.Tensor) -> Entry:
        if id(tensor) not in self._tensors:  # made by `torch.tensor`, or for `x[i] = 1`
            constant = self.add("get_attr", None, (), {}, tensor.clone())
            self.add("call_function", aten.lift_fresh_copy.default, (constant,), {}, tensor)
        return self._tensors[id(tensor)]

    def _trace(self, argument: Any, operands: list[Entry], top: bool) -> Any:
        kind = type(argument)
        if isinstance(argument, torch.Tensor):
            argument = self.entry_of(argument)
        elif kind is list or kind is tuple:
            return kind([self._trace(item, operands, False) for item in argument])
        elif top and self.stand_ins and (kind is int or kind is float):
            argument = self.stand_ins.get(argument, argument)
        if type(argument) is Entry:
            operands.append(argument)
        return argument

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is aten._unsafe_view.default and self.entry_of(args[0]).target is aten.bmm.default:
            op = aten.view.default  # as AOTAutograd's own matmul does
        if op is aten.native_batch_norm.default and not args[5]:
            op, args = aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:])
        return self.record(op, args, kwargs)

    def record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if op is not aten.lift_fresh.default and op is not torch.ops.prim.device.default:
            self.add_call(op, args, kwargs, result)
        return result

    def add_call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        entry = self.add("call_function", op, args, kwargs, result)
        for position, part in enumerate(result if isinstance(result, tuple | list) else ()):
            if part is not None:
                self.add("call_function", operator.getitem, (entry, position), {}, part)


class Decomposing(Recorder):
    """Records what the table's entries call, in place of their ops. A composite op stays whole if `keeps` says so."""

    def __init__(self, table: Mapping[Any, Any], keeps: Callable[[Any], bool] = lambda op: False) -> None:
        super().__init__()
        self._table, self._keeps = table, keeps

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if op._schema.is_mutable:
            raise NeedsRealCapture
        decompose = self._table.get(op) or (op.decompose if _is_composite(op) and not self._keeps(op) else None)
        if decompose is not None and op is not aten.lift_fresh.default:
            with self:
                if (result := decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        return super().__torch_dispatch__(op, types, args, kwargs)


@functools.cache
def _is_composite(op: Any) -> bool:
    return op.namespace != "prim" and bool(op._can_decompose())


def live(roots: list[Entry]) -> set[Entry]:
    found, waiting = set(roots), list(roots)
    while waiting:
        fresh = [operand for operand in waiting.pop().operands if operand not in found]
        found.update(fresh)
        waiting += fresh
    return found


def module_from(
    inputs: dict[str, Entry], body: list[Entry], outputs: Sequence[Entry | None], fakes: Fakes
) -> GraphModule:
    graph = Graph()
    nodes: dict[Entry, Node] = {}
    constants: dict[str, torch.Tensor] = {}

    def node_of(argument: Any) -> Any:
        return nodes[argument] if type(argument) is Entry else argument

    def add(entry: Entry, op: str, target: Any, args: Any, kwargs: Any) -> None:
        node = nodes[entry] = add_node(graph, op, target, tuple(args), kwargs)
        real = entry.value
        node.meta["val"] = fakes.of(real)
        if type(real) is torch.Tensor:
            layout = torch.contiguous_format if real.is_contiguous() else None
            node.meta["tensor_meta"] = TensorMetadata(real.shape, real.dtype, False, real.stride(), layout, False, {})

    for name, entry in inputs.items():
        add(entry, "placeholder", name, (), {})
    for entry in body:
        if entry.op == "get_attr":
            if isinstance(entry.value, FakeTensor):
                raise NeedsRealCapture
            constants[name := f"_tensor_constant{len(constants)}"] = entry.value
            add(entry, entry.op, name, (), {})
        else:
            kwargs = {key: map_leaves(value, node_of) for key, value in entry.kwargs.items()}
            add(entry, entry.op, entry.target, map_leaves(entry.args, node_of), kwargs)
    graph.output(tuple(map(node_of, outputs)))
    return as_module(graph, constants)
