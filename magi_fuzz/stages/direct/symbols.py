"""Symbolic sizes in a direct graph. The program runs once on fake tensors, and each size becomes a node at the end."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils._mode_utils import no_dispatch
from torch.utils._sympy import functions

from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import PlainDispatchMode, tensors_in
from magi_fuzz.program.inputs import Shared
from magi_fuzz.program.steps import RESTRUCTURING, leaves, map_leaves
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.direct.fakes import Fakes
from magi_fuzz.stages.stage import NeedsRealCapture, add_node, inputs_by_first_use

_OPERATORS: dict[Any, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.PythonMod: operator.mod,
    functions.Mod: operator.mod,
    functions.Max: torch.sym_max,
    functions.Min: torch.sym_min,
}


def _layout(tensor: torch.Tensor) -> list[Any]:
    return [*tensor.shape, *tensor.stride(), tensor.storage_offset()]


def _expression(size: Any) -> Any:
    """As it was when it was made, whatever torch has since learnt about it."""
    return size.node._expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


class _QuickPointwise(PlainDispatchMode):
    """Lays the result out as its one tensor operand is. torch would decompose the op, which takes ten times as long."""

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        tensors, kwargs = list(tensors_in(args)), kwargs or {}
        is_plain = not kwargs and all(isinstance(each, FakeTensor | int | float) for each in args)
        if not (is_plain and len(tensors) == 1 and _is_pointwise(op)) or (x := tensors[0])._is_view() or not x.dim():
            return op(*args, **kwargs)
        assert isinstance(x, FakeTensor)
        with no_dispatch():
            dtype = op(*[torch.ones(1, dtype=x.dtype) if each is x else each for each in args]).dtype
            return FakeTensor(
                x.fake_mode, torch.empty_strided(x.shape, x.stride(), dtype=dtype, device="meta"), x.fake_device
            )


@functools.cache
def _is_pointwise(op: Any) -> bool:
    return torch.Tag.pointwise in op.tags and not op._schema.is_mutable and len(op._schema.returns) == 1


class SymbolicInputs(Fakes):
    """The fake inputs of one program, under a ShapeEnv of their own. What is computed from them is fake already."""

    def __init__(self, program: Program, device: str) -> None:
        has_items = any(step.name == "item" or step.name in RESTRUCTURING for step in program.steps)
        if has_items or any(isinstance(spec.data, Shared) for spec in program.tensor_inputs):
            raise NeedsRealCapture
        self._shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True)
        self.mode.cache_enabled = False  # it would be filled, at a fifth of the cost, and never used again
        self.context = TracingContext(self.mode)
        reals = dict(zip(program.parameters, materialise(program.calls[0], device), strict=True))
        self.tensors = {name: self._fake(name, reals[name], program.dynamic) for name in inputs_by_first_use(program)}
        self._positions = [program.parameters.index(name) for name in self.tensors]
        # For each symbol: the input that first has it, its place in that one's layout, and its value there.
        self._sources: dict[Any, tuple[int, int, torch.SymInt]] = {}
        for at, fake in enumerate(self.tensors.values()):
            for place, size in enumerate(_layout(fake)):
                if _expression(size).is_Symbol:
                    self._sources.setdefault(_expression(size), (at, place, size))
        self._layouts = [list(map(_expression, _layout(fake))) for fake in self.tensors.values()]

    def _fake(self, name: str, real: torch.Tensor, dynamic: bool) -> torch.Tensor:
        sizes: Any = StatelessSymbolicContext([DimDynamic.DUCK if dynamic else DimDynamic.STATIC] * real.dim())
        return self.mode.from_tensor(real, source=LocalSource(name), symbolic_context=sizes)

    def of(self, real: Any) -> Any:
        return real

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.mode, enable_python_dispatcher(), self._shapes.ignore_fresh_unbacked_symbols(), _QuickPointwise():
            yield

    def _values(self, tensors: Sequence[torch.Tensor]) -> dict[Any, int]:
        return {symbol: _layout(tensors[at])[place] for symbol, (at, place, _) in self._sources.items()}

    def arguments(self, given: Sequence[Any]) -> list[Any]:
        """For the graph, from those of the program."""
        values = self._values(tensors := [given[position] for position in self._positions])
        return [
            each
            for at, tensor in enumerate(tensors)
            for each in (*(values[symbol] for symbol, source in self._sources.items() if source[0] == at), tensor)
        ]

    def accepts(self, given: Sequence[Any]) -> bool:
        values = self._values(tensors := [given[position] for position in self._positions])
        numbers = {symbol: sympy.Integer(value) for symbol, value in values.items()}
        layouts = [[each.xreplace(numbers) for each in layout] for layout in self._layouts]
        is_alike = layouts == list(map(_layout, tensors)) and min(values.values(), default=2) > 1
        return is_alike and all(guard.expr.xreplace(numbers) == sympy.true for guard in self._shapes.guards)

    def spell_out(self, graph: Graph, meta_key: str) -> None:
        """Gives the graph an input for each symbol, and nodes that compute each size that a call takes."""
        sizes, inputs = _SizeNodes(graph, meta_key, self._shapes), graph.find_nodes(op="placeholder")
        for symbol, (at, _, size) in self._sources.items():
            with graph.inserting_before(inputs[at]):
                sizes.known[symbol] = node = graph.placeholder(str(symbol), torch.SymInt)
            node.meta[meta_key] = size
        for node in list(graph.nodes):
            if any(isinstance(leaf, torch.types.py_sym_types) for leaf in leaves([*node.args, *node.kwargs.values()])):
                with graph.inserting_before(node):
                    node.args = tuple(map(sizes.in_argument, node.args))
                    node.kwargs = {key: sizes.in_argument(value) for key, value in node.kwargs.items()}
            if node.op.startswith("call"):
                with graph.inserting_before(node.next):
                    sizes.bind_new(node)


class _SizeNodes:
    def __init__(self, graph: Graph, meta_key: str, shapes: ShapeEnv) -> None:
        self._graph, self._meta_key, self._shapes = graph, meta_key, shapes
        self.known: dict[Any, Node] = {}

    def _call(self, target: Any, *operands: Any) -> Node:
        node = add_node(self._graph, "call_function", target, operands, {})
        values = (each.meta[self._meta_key] if isinstance(each, Node) else each for each in operands)
        node.meta[self._meta_key] = target(*values)
        return node

    def _computed(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self.known:
            is_power = expression.is_Pow and expression.exp.is_Integer and expression.exp > 0
            operands = [expression.base] * int(expression.exp) if is_power else expression.args
            if (target := operator.mul if is_power else _OPERATORS.get(type(expression))) is None:
                raise NeedsRealCapture
            self.known[expression] = functools.reduce(
                functools.partial(self._call, target), map(self._computed, operands)
            )
        return self.known[expression]

    def in_argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):  # FX has lists of its own, and a size is a tuple
            return (tuple if isinstance(argument, tuple) else list)(map(self.in_argument, argument))
        return map_leaves(argument, lambda leaf: self._computed(leaf.node.expr) if hasattr(leaf, "node") else leaf)

    def bind_new(self, node: Node) -> None:
        """A size that depends on values is asked for at once, and its range is asserted."""
        for dim, size in enumerate(getattr(node.meta.get(self._meta_key), "shape", ())):
            symbol = _expression(size)
            if symbol.is_Symbol and symbol not in self.known and self._shapes.is_unbacked_symint(symbol):
                asked = add_node(self._graph, "call_function", torch.ops.aten.sym_size.int, (node, dim), {})
                asked.meta[self._meta_key], self.known[symbol], bounds = size, asked, self._shapes.var_to_range[symbol]
                for test, sign, bound in ((operator.ge, ">=", bounds.lower), (operator.le, "<=", bounds.upper)):
                    if isinstance(bound, sympy.Integer):
                        holds = self._call(test, asked, int(bound))
                        message = f"Runtime assertion failed for expression {symbol} {sign} {bound} on node '{holds}'"
                        add_node(
                            self._graph, "call_function", torch.ops.aten._assert_scalar.default, (holds, message), {}
                        )
