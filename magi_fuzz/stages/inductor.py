"""Stages `pre-grad`, `joint` and `post-grad`: Inductor's hooks for custom passes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import GraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.program.snapshot import graph_modules
from magi_fuzz.stages.direct.inductor import graphs_at
from magi_fuzz.stages.direct.recorded_export import recorded_program
from magi_fuzz.stages.inductor_hooks import compute_symbols, stopping_after, with_rewrite
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import DirectGraphs, GraphTransform, Stage


@dataclass
class InductorStage(Stage):
    name: str
    # Settings of `torch._inductor.config`. The first is the one in use.
    hooks: tuple[str, ...]
    meta_key: str = "val"
    is_lowered: bool = True
    hooks_gradients: bool = True
    capture_every: int = 400
    cost: int = 12
    in_inductor = is_imitated = builds_symbols = True

    def at(self, hook: str) -> Stage:
        if hook not in self.hooks:
            raise UsageError(f"stage {self.name} has no hook {hook!r}, but has {' and '.join(self.hooks)}")
        return replace(self, hooks=(hook,))

    def build(self, program: Program, device: str) -> DirectGraphs:
        return graphs_at(self.hooks[0], program, device)

    def in_aten(self, program: Program) -> Program | None:
        """Before Inductor's own decompositions, which bring in ops that no program can hold."""
        return recorded_program(program) if self.is_lowered else None

    def hook(self, compiler: Compiler) -> Compiler:
        return self.rewriting(lambda module: module, compiler)

    def rewriting(self, rewrite: GraphTransform, compiler: Compiler) -> Compiler:
        backend: Compiler = stopping_after(self.hooks[0], rewrite, compiler)
        return backend

    def compiling(self, rewrite: GraphTransform, backend: Compiler) -> Compiler:
        hooked: Compiler = with_rewrite(self.hooks[0], rewrite, backend)
        return hooked

    def settle(self, module: GraphModule, runs_eagerly: bool) -> None:
        for each in graph_modules(module):
            stable_topological_sort(each.graph)
        if runs_eagerly:
            compute_symbols(module)
        if self.name == "joint":
            view_to_reshape(module)


INDUCTOR_STAGES = (
    InductorStage("pre-grad", ("pre_grad_custom_pass",), "example_value", is_lowered=False),
    # With gradients, the joint graph is cut in two before anything can run it.
    InductorStage("joint", ("joint_custom_pre_pass", "joint_custom_post_pass"), hooks_gradients=False),
    InductorStage("post-grad", ("post_grad_custom_post_pass", "post_grad_custom_pre_pass")),
)
