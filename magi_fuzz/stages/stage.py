"""What every stage provides."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.observation import Cotangent, Observation
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Input, Shared, TensorInput
from magi_fuzz.program.snapshot import copy_state, graph_modules
from magi_fuzz.program.steps import Step
from magi_fuzz.stages.pipeline import Compiler, afresh, compile_function, rebuilt
from magi_fuzz.targets.exported import in_place_of, program_of

GraphTransform = Callable[[GraphModule], GraphModule]
TRACED_ONLY = frozenset({"cond", "while_loop", "size", "shape", "nonzero", "masked_select"})
# Tracing turns these into other calls.
_RESPELLED = frozenset({"addcmul_", "addcdiv", "addcdiv_", "softshrink", "threshold"})


class NeedsRealCapture(Exception):
    """Only `torch.compile` itself can make this program's graph faithfully."""


class NeedsSymbols(NeedsRealCapture):
    """Its sizes are symbolic or depend on values, so a run on real tensors does not show its graph."""


@dataclass(frozen=True)
class DirectGraphs:
    """A program's graphs, built without `torch.compile`."""

    # The forward graph, then the backward graph if there is one.
    modules: Sequence[GraphModule]
    # Runs one callable for each module on the program's arguments.
    run: Callable[[Sequence[Callable[..., Any]], Sequence[Any], Cotangent], Observation]
    # Whether the graphs' guards, with any that a pass has added, hold for a later call's arguments.
    accepts: Callable[[Sequence[Any]], bool] = lambda arguments: True
    # Where their fake values belong, if they have a mode of their own.
    context: TracingContext | None = None
    # What they do on the first call, if building them has shown all of that.
    observed: Observation | None = None


class Stage(ABC):
    name: str
    meta_key = "val"
    # Options of the generator for all programs, and for those whose graphs are to be built directly.
    generator_options: ClassVar[Mapping[str, Any]] = {}
    direct_options: ClassVar[Mapping[str, Any]] = {"item_dtypes": ()}
    # Roughly how many milliseconds a case takes.
    cost = 200
    # One case in this many is really captured, which takes about a fifth of the pass lane's time.
    capture_every = 1
    # Whether its direct graphs may have symbolic sizes, and whether a capture is cheap enough for any other program.
    builds_symbols = captures_cheaply = False
    # Whether they only imitate a long pipeline. A failure that a real capture lacks then says nothing about the pass.
    is_imitated = False
    # Whether its graphs have a backward pass, and can be given inputs that share storage.
    trains = True
    # Whether the graph is on its way through Inductor, which calls a pass on each subgraph and then sorts it.
    in_inductor = False
    # Whether Inductor has decomposed the graph, and so settles the outputs' strides and where rounding happens.
    is_lowered = False
    # Whether no backend has a hook here, so that Dynamo has to trace the rewritten graph in order to compile it.
    compiles_afresh = False
    # Whether `hook` gives a graph with gradients in the form that the pass gets.
    hooks_gradients = True
    # Whether a pass is given the values of the weights, and may change them. They then have no gradients.
    holds_weights = False
    # Whether the graph is that of an ExportedProgram.
    has_program = False
    # Whether it promises to keep a program's meaning. If not, a program that it changes is refused.
    follows_eager = True
    # Whether its graphs may go on to a `torch.compile` backend.
    is_compiled = True
    # The kinds of difference that its users cannot observe.
    unobserved: tuple[str, ...] = ()

    def require_usable(self) -> None:  # noqa: B027
        """Raises Unavailable."""

    def standalone(self, module: GraphModule) -> GraphModule:
        """The graph that a pass was given, as one that takes and returns only what the program does."""
        return module

    def runner(self, graph: Any) -> Any:
        """A standalone module, or its Snapshot, as a backend's result."""
        return graph

    def at(self, hook: str) -> Stage:
        raise UsageError(f"stage {self.name} has no hook {hook!r}; only Inductor's stages have hooks to choose from")

    def build(self, program: Program, device: str) -> DirectGraphs:
        """Raises NeedsRealCapture, or whatever eager does."""
        raise NeedsRealCapture

    def in_aten(self, program: Program) -> Program | None:
        """With a step for each ATen call in its graph, if this stage can tell those cheaply."""
        return None

    @abstractmethod
    def hook(self, compiler: Compiler) -> Compiler:
        """A backend that hands this stage's graphs to `compiler`."""

    def rewriting(self, rewrite: GraphTransform, compiler: Compiler) -> Compiler:
        """A backend that rewrites this stage's graphs, goes no further, and has `compiler` run them."""
        return self.hook(lambda module, example_inputs: compiler(rewrite(module), example_inputs))

    def compiling(self, rewrite: GraphTransform, backend: Compiler) -> Compiler:
        """The `torch.compile` backend, with the rewrite at this stage."""
        return self.rewriting(rewrite, afresh(backend, always=self.compiles_afresh))

    def trace(self, function: Callable[..., Any], backend: Compiler, dynamic: bool, whole: bool) -> Callable[..., Any]:
        # By default, a size or a number becomes symbolic once a later call changes it.
        return compile_function(function, backend, dynamic or None, fullgraph=not whole)

    def settle(self, module: GraphModule, runs_eagerly: bool) -> None:  # noqa: B027
        """What the pipeline does to a graph after any pass, without which a correct one may not run."""


def add_node(graph: Graph, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
    # Given its arguments, `create_node` would spend half its time searching them for symbols.
    node = graph.create_node(op, target)
    node.args = args
    if kwargs:
        node.kwargs = kwargs
    return node


def as_module(graph: Graph, attributes: Any) -> GraphModule:
    # Lazy, since generating code costs more than the rest of a case.
    module: GraphModule = _LazyGraphModule(attributes, graph)
    return module


def _copy_one(module: GraphModule) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    read = {str(node.target) for node in graph.nodes if node.op in ("get_attr", "call_module")}
    storages: dict[int, torch.UntypedStorage] = {}
    copy = as_module(graph, {name: copy_state(operator.attrgetter(name)(module), storages) for name in read})
    copy.meta.update(module.meta)
    copy.training = module.training
    return copy


def copy_module(module: GraphModule) -> GraphModule:
    twin: GraphModule = rebuilt(module, _copy_one)
    if (program := program_of(module)) is not None:
        program = program_of(in_place_of(twin, program))
        program._state_dict = {name: copy_state(each) for name, each in program.state_dict.items()}
        program._constants = {name: copy_state(each) for name, each in program.constants.items()}
    return twin


def recompiled(module: GraphModule) -> GraphModule:
    for each in graph_modules(module):
        each.recompile()
    return module


def require_static(program: Program, layers: bool = False) -> None:
    """Raises NeedsRealCapture for what a run on real tensors cannot turn into a graph."""
    require_straight_line(program, layers)
    if program.dynamic or any(step.name in TRACED_ONLY for step in program.steps):
        raise NeedsSymbols


def has_one_layout(program: Program) -> bool:
    """Whether its calls differ only in the values of their tensors."""

    def bare(spec: Input) -> Any:
        return replace(spec, data=()) if isinstance(spec, TensorInput) and not isinstance(spec.data, Shared) else spec

    first, *later = program.calls
    return all(each is first[name] or bare(each) == bare(first[name]) for call in later for name, each in call.items())


def require_straight_line(program: Program, layers: bool = False) -> None:
    """Raises NeedsRealCapture for what only torch's own tracing can turn into a graph."""
    if any(step.blocks or (step.is_layer and not layers) for step in program.steps):
        raise NeedsRealCapture
    has_only_tensors = all(isinstance(spec, TensorInput) for spec in program.calls[0].values())
    if not (has_only_tensors and (program.dynamic or has_one_layout(program))):
        raise NeedsRealCapture
    # Tracing knows the values of `torch.tensor(...)` and of what is computed from it alone, and folds their `.item()`.
    known: set[str] = set()
    for step in program.steps:
        is_known = step.op == "torch.tensor" or (bool(known) and bool(step.reads) and known.issuperset(step.reads))
        if step.name in _RESPELLED or (is_known and step.name == "item"):
            raise NeedsRealCapture
        if is_known:
            known.update(step.defines)


def require_known_size(step: Step, values: dict[str, Any]) -> None:
    """Raises NeedsSymbols for `x[mask]`."""
    if step.name == "getitem" and any(getattr(values[name], "dtype", None) is torch.bool for name in step.reads[1:]):
        raise NeedsSymbols


def inputs_by_first_use(program: Program) -> list[str]:
    """Dynamo makes a placeholder for an input when it is first read."""
    read = dict.fromkeys([name for step in program.steps for name in step.reads] + list(program.outputs))
    return [name for name in read if name in program.calls[0]]
