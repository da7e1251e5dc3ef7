"""Partitioners, which cut the joint graph into a forward and a backward graph."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch._inductor import compile_fx
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.fx_passes.post_grad import view_to_reshape

from magi_fuzz.errors import UsageError
from magi_fuzz.stages.inductor_hooks import compute_symbols
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.loading import Pass
from magi_fuzz.targets.target import Target
from magi_fuzz.trial.context import Context
from magi_fuzz.trial.contract import Hooked
from magi_fuzz.trial.subjects.hooked import Caller, HookedSubject
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, Change, Suspect, TargetName, Verdict

_TORCH = os.path.dirname(torch.__file__) + os.sep


# Repro scripts hold a copy of this function and the next two, so they need only torch.
def as_hook(partitioner: Any, *args: Any, **kwargs: Any) -> Any:
    """A plain function gets none of Inductor's keywords that it lacks, as `default_partition` lacks `compiler`."""
    parameters = inspect.signature(partitioner).parameters
    has_rest = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes_all = has_rest or isinstance(partitioner, CustomPartitionerFn)

    def partition(joint: Any, joint_inputs: Any, **given: Any) -> Any:
        taken = {name: value for name, value in given.items() if takes_all or name in parameters}
        return partitioner(joint, joint_inputs, *args, **(taken | kwargs))

    return partition


def with_partitioner(partition: Any, backend: Any) -> Any:
    """With no caches, which would hide an edited partitioner."""

    class Hook(CustomPartitionerFn):
        def __call__(self, gm: Any, joint_inputs: Any, **kwargs: Any) -> Any:
            return partition(gm, joint_inputs, **kwargs)

        def uuid(self) -> None:
            return None

    def compile_graph(module: Any, example_inputs: Any) -> Any:
        with (
            torch._inductor.config.patch(custom_partitioner_fn=Hook(), fx_graph_cache=False),
            torch._functorch.config.patch(enable_autograd_cache=False, force_non_lazy_backward_lowering=True),
        ):
            return backend(module, example_inputs)

    return compile_graph


def stopping_after_partition(compiler: Any) -> Any:
    """Inductor, as far as the forward and the backward graph, which it then hands to `compiler`."""

    def lower(module: Any, example_inputs: Any, **_: Any) -> Any:
        view_to_reshape(module)
        compute_symbols(module)
        module.recompile()
        return make_boxed_func(compiler(module, example_inputs))

    return lambda module, example_inputs: compile_fx.compile_fx(module, example_inputs, inner_compile=lower)


class _Partition(Stage):
    name = "joint"
    in_inductor = is_lowered = True

    def hook(self, compiler: Compiler) -> Compiler:
        backend: Compiler = stopping_after_partition(compiler)
        return backend

    def rewriting(self, partition: Any, compiler: Compiler) -> Compiler:
        return self.compiling(partition, self.hook(compiler))

    def compiling(self, partition: Any, backend: Compiler) -> Compiler:
        hooked: Compiler = with_partitioner(partition, backend)
        return hooked


class Partitioner(Hooked):
    noun, stages = "a partitioner", (_Partition.name,)

    def __init__(self, function: Any) -> None:
        self.function = function

    def stage_named(self, name: str) -> Stage:
        if name not in self.stages:
            raise UsageError(f"a partitioner works at joint, not at {name}")
        return _Partition()


def _is_partitioner(named: Any) -> bool:
    if isinstance(named, CustomPartitionerFn):
        return True
    try:
        names = [name.lstrip("_") for name in inspect.signature(named).parameters]
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(named) and ("num_fwd_outputs" in names or names[1:2] == ["joint_inputs"])


class _PartitionerCaller(Caller):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        (loaded,) = self._passes
        partition = as_hook(loaded.function.function, *loaded.target.args, **loaded.target.kwargs)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            self.fired = True
            with self.calling():
                return partition(*args, **kwargs)

        self.at_hook = guarded

    def change(self) -> Change:
        """Most call one of torch's partitioners, whose lines follow the program and say nothing about the fault."""
        lines = frozenset(line for line in self._edits.lines if not line[0].startswith(_TORCH))
        return replace(super().change(), lines=lines, tidying=self._edits.tidying & lines)


class Partitioners(HookedSubject):
    holds, source, template = Partitioner, "gradients", "partitioner.py.jinja"

    @staticmethod
    def as_target(named: Any) -> Target | None:
        if inspect.isclass(named) and issubclass(named, CustomPartitionerFn):
            return Target(factory=lambda: Partitioner(named()))
        return Target(Partitioner(named)) if _is_partitioner(named) else None

    def hints(self, passes: Sequence[Pass]) -> Dictionary:
        passes[0].put_first()
        return read_dictionary([passes[0].function.function])

    def try_out(self, passes: Sequence[Pass], target: TargetName, backend: str) -> list[str]:
        if not all(each.target.gradients for each in passes):
            raise UsageError("a partitioner is called only for a program with gradients, so it needs gradients=True")
        return super().try_out(passes, target, backend)

    def _direct(self, case: Case, check_stability: bool, trace: bool) -> Verdict | None:
        return None

    def shrink_judges(self, suspect: Suspect) -> tuple[ShrinkJudge, ShrinkJudge]:
        """The quick one spares the compile that shows torch's own partitioner to be right."""
        exact = super().shrink_judges(suspect)[1]
        quick = ShrinkJudge(lambda cases: [self._attempt(case)[0].verdict(compiles=False) for case in cases])
        return exact if suspect.case.is_compiled or suspect.failure.kind == "guard" else quick, exact

    def _caller(self, context: Context) -> Caller:
        return _PartitionerCaller(context)

    def _stand_ins(self) -> Sequence[Any]:
        """Two, since the target may be one of them, or call it."""
        return as_hook(min_cut_rematerialization_partition), as_hook(default_partition)
