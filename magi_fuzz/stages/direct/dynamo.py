"""Dynamo's graph of a program, written from its steps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from magi_fuzz.oracles.observation import Cotangent, Observation, observe, storages_of
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.steps import ATTRIBUTES, RESTRUCTURING, Ref, Step
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.direct.fakes import Fakes
from magi_fuzz.stages.direct.symbols import SymbolicInputs
from magi_fuzz.stages.stage import (
    DirectGraphs,
    NeedsRealCapture,
    NeedsSymbols,
    add_node,
    as_module,
    inputs_by_first_use,
    require_known_size,
    require_static,
)

META_KEY = "example_value"
# Python wrappers that Dynamo inlines: the function inside, and the parameters that it is given by position.
_TRACED_THROUGH: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "F.pad": (torch._C._nn.pad, {"input": None, "pad": None, "mode": "constant", "value": None}),
    "F.rms_norm": (torch.rms_norm, {"input": None, "normalized_shape": None, "weight": None, "eps": None}),
}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _as_dynamo_reads(step: Step) -> Step:
    """2 < x  ->  x > 2;  F.pad(x, p)  ->  F.pad(x, p, "constant", None)"""
    if step.op in _TRACED_THROUGH:
        defaults = list(_TRACED_THROUGH[step.op][1].items())[len(step.args) :]
        return Step(step.op, (*step.args, *(step.kwargs.get(*default) for default in defaults)), {}, step.result)
    if step.op.startswith("operator.") and step.name in _MIRRORED and not isinstance(step.args[0], Ref):
        return Step(f"operator.{_MIRRORED[step.name]}", step.args[::-1], {}, step.result)
    return step


class _Builder:
    def __init__(self, program: Program, inputs: dict[str, Any], fakes: Fakes) -> None:
        self.graph, self.fakes, self.reals = Graph(), fakes, dict(inputs)
        self.nodes: dict[str, Any] = {}
        self.needed = {name for step in program.steps for name in step.reads} | set(program.outputs)
        self.kept_alive: list[Any] = []
        for name in inputs_by_first_use(program):
            node = self.nodes[name] = self.graph.create_node("placeholder", f"L_{name}_", name=f"l_{name}_")
            node.type, node.meta[META_KEY] = torch.Tensor, self.fakes.of(self.reals[name])

    def call(self, target: Any, args: Any, kwargs: Any, fake: Any) -> Node:
        node = add_node(self.graph, "call_method" if isinstance(target, str) else "call_function", target, args, kwargs)
        if fake is not None:
            node.meta[META_KEY] = fake
        return node

    def add(self, step: Step) -> None:
        require_known_size(step, self.reals)
        self.add_call(step, interpreter.call(step, self.reals))

    def add_call(self, step: Step, result: Any) -> None:
        interpreter.bind(step, result, self.reals)
        self.kept_alive.append(result)
        args = interpreter.evaluate(step.args, self.nodes)
        kwargs = {key: interpreter.evaluate(value, self.nodes) for key, value in step.kwargs.items()}
        function = _TRACED_THROUGH[step.op][0] if step.op in _TRACED_THROUGH else resolve(step.op)
        target = step.name if step.op.startswith("Tensor.") else function
        if step.op in ATTRIBUTES:
            target, args = getattr, (*args, step.name)
        node = self.call(target, args, kwargs, self.fake(step, args, result))
        if step.augments:
            self.nodes[step.args[0].name] = node
        elif isinstance(step.result, str):
            self.nodes[step.result] = node
        for position, name in enumerate(step.result if isinstance(step.result, tuple) else ()):
            if name in self.needed:
                self.nodes[name] = self.call(operator.getitem, (node, position), {}, node.meta[META_KEY][position])

    def fake(self, step: Step, args: tuple[Any, ...], result: Any) -> Any:
        if result is None:
            return None
        if not isinstance(result, int | float):
            first = step.args[0] if step.args else None
            returns_self = isinstance(first, Ref) and result is self.reals[first.name]
            if step.name in RESTRUCTURING:  # Dynamo's earlier nodes then show the new shape too
                with torch.no_grad():
                    getattr(args[0].meta[META_KEY], step.name)(*args[1:])
            return args[0].meta[META_KEY] if returns_self else self.fakes.of(result)
        if step.op.startswith("operator."):
            return resolve(step.op)(*map_arg(args, lambda node: node.meta[META_KEY]))
        if step.name != "item" or isinstance(result, bool):  # a bool comes with run-time assertions
            raise NeedsRealCapture
        return self.fakes.symbol(type(result))

    def output(self, name: str) -> Node:
        node: Node = self.nodes[name]
        if not isinstance(self.reals[name], float):
            return node
        # Dynamo returns a float as a tensor, and unwraps it outside the graph.
        wrapped = self.fakes.of(torch.empty((), dtype=torch.float64))
        return self.call(torch.scalar_tensor, (node,), {"dtype": torch.float64}, wrapped)

    def drop_unused(self) -> None:
        for node in reversed(self.graph.nodes):
            symbolic = isinstance(node.meta.get(META_KEY), torch.SymInt | torch.SymFloat | torch.SymBool)
            if not node.users and node.op == "call_function" and (symbolic or node.target is operator.getitem):
                self.graph.erase_node(node)


class _SymbolicBuilder(_Builder):
    """Python's arithmetic on sizes makes no node. Dynamo, too, writes each size afresh from the inputs' symbols."""

    def __init__(self, program: Program, inputs: SymbolicInputs) -> None:
        super().__init__(program, inputs.tensors, inputs)

    def add(self, step: Step) -> None:
        result = interpreter.call(step, self.reals)
        if isinstance(result, torch.Size) and step.result in self.needed and not all(type(n) is int for n in result):
            interpreter.bind(step, result, self.reals)
            self.nodes[str(step.result)] = self.call("size", (self.nodes[step.reads[0]],), {}, result)
        elif isinstance(result, torch.Size | torch.SymInt | int):
            interpreter.bind(step, result, self.reals)
            interpreter.bind(step, result, self.nodes)
        else:
            self.add_call(step, result)


def _built(builder: _Builder, program: Program, device: str) -> Graph:
    for step in program.on(device).steps:
        builder.add(_as_dynamo_reads(step))
    builder.graph.output(tuple(map(builder.output, dict.fromkeys(program.outputs))))
    builder.drop_unused()
    return builder.graph


def _with_symbols(program: Program, device: str) -> DirectGraphs:
    inputs = SymbolicInputs(program, device)
    with inputs.running():
        inputs.spell_out(graph := _built(_SymbolicBuilder(program, inputs), program, device), META_KEY)

    def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
        return observe(lambda *given: graphs[0](*inputs.arguments(given)), arguments, make)

    return DirectGraphs([as_module(graph, {})], run, inputs.accepts, inputs.context)


def dynamo_graphs(program: Program, device: str) -> DirectGraphs:
    try:
        require_static(program)
        reals = dict(zip(program.parameters, materialise(program.calls[0], device), strict=True))
        before = storages_of(arguments := list(reals.values()))
        graph = _built(builder := _Builder(program, reals, Fakes()), program, device)
    except NeedsSymbols:
        return _with_symbols(program, device)
    positions = [program.parameters.index(name) for name in inputs_by_first_use(program)]

    def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
        return observe(lambda *given: graphs[0](*[given[position] for position in positions]), arguments, make)

    outputs = [builder.reals[name] for name in dict.fromkeys(program.outputs)]
    observed = Observation(outputs, arguments, [False] * len(outputs), [None] * len(arguments), before)
    is_all = not (program.has_gradients or program.has_custom_ops or float in map(type, outputs))
    return DirectGraphs([as_module(graph, {})], run, observed=observed if is_all else None)
