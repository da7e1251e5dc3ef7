"""Applies a target's passes to a graph, and judges the graph that they leave."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from torch.fx import GraphModule

from magi_fuzz.oracles import structure
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.stages import find_stage
from magi_fuzz.stages.fakes import tracing_context
from magi_fuzz.stages.stage import copy_module, graph_modules
from magi_fuzz.trial.applying import STABILITY_TRIES, Applier
from magi_fuzz.trial.change import describe_change
from magi_fuzz.trial.context import Context, Failed
from magi_fuzz.trial.verdict import Change, Phase


@dataclass(frozen=True)
class Rewrite:
    before: Snapshot
    after: Snapshot
    module: GraphModule
    fired: bool


class Rewriter(Applier):
    def __init__(self, context: Context, check_stability: bool, keep_text: bool = False, trace: bool = True) -> None:
        super().__init__(context, check_stability, keep_text, trace)
        self.stage = find_stage(str(context.case.target.stage))
        self.rewrites: list[Rewrite] = []

    def change(self) -> Change:
        before, after = ([getattr(rewrite, side) for rewrite in self.rewrites] for side in ("before", "after"))
        return describe_change(before, after, self._edits.lines)

    def __call__(self, module: GraphModule) -> Rewrite:
        """Raises Failed."""
        before = Snapshot(module, self.stage.meta_key)
        pristine = copy_module(module) if self._check_stability else None
        if self._keep_text:
            self.texts.append((_text(module), ""))
        module = self._apply(module, self._watch)
        if self._keep_text:
            self.texts[-1] = self.texts[-1][0], _text(module)
        try:
            after = Snapshot(module, self.stage.meta_key)
        except AttributeError as error:
            difference = Difference("invalid-graph", f"a node reads a missing attribute: {error}", cause="attribute")
            raise Failed(difference, Phase.PASS) from None
        rewrite = Rewrite(before, after, module, after.differs_from(before))
        self.rewrites.append(rewrite)
        if rewrite.fired:
            self.fired = True
            problem = structure.lint(each.graph for each in graph_modules(module)) or structure.interface(before, after)
            if problem := problem or (self._instability(pristine, rewrite) if pristine else None):
                raise Failed(problem, Phase.PASS)
        return rewrite

    def _instability(self, pristine: GraphModule, rewrite: Rewrite) -> Difference | None:
        def form_after(module: GraphModule) -> object:
            return Snapshot(self._apply(copy_module(module), contextlib.nullcontext()), self.stage.meta_key).form()

        if problem := structure.stability([form_after(pristine) for _ in range(STABILITY_TRIES)]):
            return problem
        return structure.idempotence(rewrite.after.form(), form_after(rewrite.module)) if self._is_idempotent else None

    def _apply(self, module: GraphModule, watch: contextlib.AbstractContextManager[None]) -> GraphModule:
        with self._guarded(), tracing_context(), watch:
            for each in self._passes:
                module = each(module)
        return module


def _text(module: GraphModule) -> str:
    modules = [(name, each) for name, each in module.named_modules() if isinstance(each, GraphModule)]
    return "\n\n".join(f"# {name}\n" * bool(name) + _code(each) for name, each in modules)


def _code(module: GraphModule) -> str:
    try:
        lines = module.graph.python_code("self").src.strip().splitlines()
    except Exception:  # an invalid graph has no code
        return str(module.graph)
    return "\n".join(line.partition(";  ")[0].rstrip() for line in lines if line.strip())
