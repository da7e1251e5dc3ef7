"""Applies a target's passes to a graph, and judges the graph that they leave."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from torch.fx import GraphModule

from magi_fuzz.oracles import structure
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.snapshot import Snapshot, graph_modules
from magi_fuzz.stages.direct.fakes import tracing_context
from magi_fuzz.stages.inductor_hooks import rewrite_in_place
from magi_fuzz.stages.stage import GraphTransform, copy_module, recompiled
from magi_fuzz.targets.ownership import is_op_class
from magi_fuzz.trial.applying import STABILITY_TRIES, Applier
from magi_fuzz.trial.call_features import call_features
from magi_fuzz.trial.change import describe_graph, describe_rewrites, with_ops
from magi_fuzz.trial.context import Context, Failed, NoVerdict
from magi_fuzz.trial.verdict import Change, Outcome, Phase

_UNWATCHED = nullcontext()


@dataclass(frozen=True)
class Rewrite:
    before: Snapshot
    after: Snapshot
    module: GraphModule
    fired: bool


class Rewriter(Applier):
    def __init__(self, context: Context, check_stability: bool, keep_text: bool = False, trace: bool = True) -> None:
        super().__init__(context, check_stability, keep_text, trace)
        self.stage = context.contract.stage
        self.rewrites: list[Rewrite] = []
        self._descends = self._runs_eagerly = False
        # The graph that the passes have been given, until they are done with it.
        self._in_hand: Snapshot | None = None

    def change(self) -> Change:
        before, after = ([getattr(rewrite, side) for rewrite in self.rewrites] for side in ("before", "after"))
        case = self._context.case
        names = case.domain.inputs_in_order(case.program)
        fired = [(each.before, each.after) for each in self.rewrites if each.fired]
        text = describe_graph(self._in_hand, names) if self._in_hand else describe_rewrites(fired, names)
        return replace(with_ops(super().change(), before, after), rewrite=text)

    def at_hook(self, module: GraphModule) -> GraphModule:
        """For the real pipeline, which goes through the subgraphs itself if it means to."""
        return recompiled(self(module, descend=False).module)

    def __call__(self, module: GraphModule, descend: bool = True) -> Rewrite:
        """Raises Failed."""
        self._descends, self._runs_eagerly = descend and self.stage.in_inductor, descend
        # What prepares the graph is not under test, and what finishes it does not count as firing.
        first = self._passes[0]
        module = self._apply([first.prepared] if first.before else [], module, phase=Phase.SETUP)
        before = Snapshot(self.stage.standalone(module), self.stage.meta_key)
        if before.called is not None:
            raise NoVerdict(Outcome.UNDECIDED, "`before` leaves a module that does more than run its graph")
        self.calls.append(0)
        if not self._is_accepted(module):
            self.rewrites.append(Rewrite(before, before, module, fired=False))
            return self.rewrites[-1]
        pristine = copy_module(module) if self._check_stability else None
        if self._keep_text:
            self.texts.append((_text(module), ""))
        self._in_hand = before
        given, module = module, self._test(module, self._watch)
        after, self._in_hand = self._snapshot(module), None
        wraps = module is not given and given in module.modules()
        if self.stage.in_inductor and (after.called is not None or wraps):
            raise NoVerdict(Outcome.UNDECIDED, "the pass returns a module, of which Inductor would take only the graph")
        fired = after.differs_from(before)
        if fired:
            self.fired = True
            self.call_features.update(call_features(before, after))
        finishing = first.after if len(self._passes) == 1 else ()
        if fired and (finishing or self.stage.in_inductor):
            module = self._apply([*finishing, self._settled], module)
            after = self._snapshot(module)
        if self._keep_text:
            self.texts[-1] = self.texts[-1][0], _text(module)
        self.rewrites.append(rewrite := Rewrite(before, after, module, fired))
        if fired:
            problem = structure.lint(each.graph for each in graph_modules(module)) or structure.interface(before, after)
            if problem := problem or (self._instability(pristine) if pristine else None):
                raise Failed(problem, Phase.PASS)
        return rewrite

    def _is_accepted(self, module: GraphModule) -> bool:
        if self._passes[0].target.accepts is None:
            return True
        with self._guarded(Phase.SETUP):
            return self._passes[0].accepts(module)

    def _test(self, module: GraphModule, watch: AbstractContextManager[None] = _UNWATCHED) -> GraphModule:
        """A pipeline includes what its passes run before and after themselves."""
        first, *others = self._passes
        steps: list[GraphTransform] = (
            [first, *first.after, *(each.with_neighbours for each in others)] if others else [first]
        )
        self.calls[-1] += 1
        return self._apply(steps, module, watch)

    def _settled(self, module: GraphModule) -> GraphModule:
        try:
            self.stage.settle(module, self._runs_eagerly)
        except AssertionError:
            cycle = Difference("invalid-graph", "the graph cannot be sorted", cause="lint")
            raise Failed(cycle, Phase.PASS) from None
        return module

    def _standalone(self, module: GraphModule) -> GraphModule:
        try:
            return self.stage.standalone(module)
        except (LookupError, TypeError, ValueError) as error:
            broken = Difference("invalid-graph", f"the exported program is inconsistent: {error}", cause="signature")
            raise Failed(structure.lint([module.graph]) or broken, Phase.PASS) from None

    def _snapshot(self, module: GraphModule) -> Snapshot:
        try:
            return Snapshot(self._standalone(module), self.stage.meta_key)
        except AttributeError as error:
            difference = Difference("invalid-graph", f"a node reads a missing attribute: {error}", cause="attribute")
            raise Failed(difference, Phase.PASS) from None

    def _instability(self, pristine: GraphModule) -> Difference | None:
        def again(module: GraphModule) -> GraphModule:
            module = self._test(copy_module(module))
            return self._settled(module) if self.stage.in_inductor else module

        results = [again(pristine) for _ in range(STABILITY_TRIES)]
        return self._unstable(results, lambda each: self._snapshot(each).form(), again)

    def _apply(
        self,
        steps: Sequence[GraphTransform],
        module: GraphModule,
        watch: AbstractContextManager[None] = _UNWATCHED,
        phase: Phase = Phase.PASS,
    ) -> GraphModule:
        if not steps:
            return module
        with self._guarded(phase), tracing_context(), watch:
            for step in steps:
                for subgraph in reversed(graph_modules(module)[1:]) if self._descends else ():
                    rewrite_in_place(step, subgraph)
                module = step(module)
        return module


def _text(module: GraphModule) -> str:
    modules = [(name, each) for name, each in module.named_modules() if isinstance(each, GraphModule)]
    return "\n\n".join(f"# {name}\n{_code(each)}" if name else _code(each) for name, each in modules)


def _code(module: GraphModule) -> str:
    try:
        code = module.graph.python_code("self")
        layers = {node.target: module.get_submodule(node.target) for node in module.graph.find_nodes(op="call_module")}
    except Exception:  # an invalid graph has no code
        return str(module.graph)
    source = code.src
    for name, op in code.globals.items():  # FX names a dialect's op by the whole path of its module
        source = re.sub(rf"\b{name}\(", f"edge.{op.__name__}(", source) if is_op_class(type(op)) else source
    lines = [
        f"# self.{name}: {layer}"
        for name, layer in layers.items()
        if not list(layer.children()) and not isinstance(layer, GraphModule)
    ]
    return "\n".join(line.partition(";  ")[0].rstrip() for line in lines + source.splitlines() if line.strip())
