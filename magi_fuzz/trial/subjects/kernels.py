"""Passes over kernels, and Triton: the reference interpreter before and after the pass, and then against Triton."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.backends.registry import load_backend
from magi_fuzz.domains.kernels import Kernels
from magi_fuzz.errors import UsageError
from magi_fuzz.kir.interpreter import Buffers, KernelFault, run
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.lowering import to_triton
from magi_fuzz.kir.traversal import copy_kernel
from magi_fuzz.oracles import kernels
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.applying import STABILITY_TRIES, Applier
from magi_fuzz.trial.compiled_lane import running_compiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict
from magi_fuzz.trial.lane_run import run_lane
from magi_fuzz.trial.subjects.subject import Subject
from magi_fuzz.trial.verdict import Case, Outcome, Phase, TargetName, Verdict


class KernelRewriter(Applier):
    def __call__(self, kernel: Kernel) -> Kernel:
        """Leaves `kernel` as it is. Raises Failed."""
        # What a mutator remembers from one kernel must not be blamed on the next.
        with self._guarded():
            self._passes = [each.renewed() for each in self._passes]
        self.calls.append(0)
        rewritten = self._apply(kernel, self._watch)
        problem = kernels.validity(kernel, rewritten)
        self.fired = problem is not None or rewritten != kernel
        if self._keep_text:
            self.texts.append((str(kernel), kernels.text_of(rewritten)))
        if self.fired and self._check_stability:
            problem = problem or self._instability(kernel, rewritten)
        if problem:
            raise Failed(problem, Phase.PASS)
        return rewritten

    def _instability(self, kernel: Kernel, rewritten: Kernel) -> Difference | None:
        def again(given: Kernel) -> Kernel | str:
            try:
                return self._apply(given, contextlib.nullcontext())
            except Failed as stop:
                return stop.difference.title

        results = [rewritten, *(again(kernel) for _ in range(STABILITY_TRIES))]
        return self._unstable(results, lambda each: each if isinstance(each, str) else kernels.form(each), again)

    def _apply(self, kernel: Kernel, watch: contextlib.AbstractContextManager[None]) -> Kernel:
        kernel = copy_kernel(kernel)
        self.calls[-1] += 1
        with self._guarded(), watch:
            for each in self._passes:
                kernel = each.on_kernel(kernel)
        return kernel


def _reference(launch: Launch, outcome: Outcome) -> Buffers:
    try:
        return run(launch, strict=True)
    except KernelFault as fault:
        raise NoVerdict(outcome, f"the kernel {fault}") from None


class KernelPasses(Subject):
    source, template = "kernels", "kernel-passes.py.jinja"

    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return isinstance(target.domain, Kernels)

    def _pass_lane(self, case: Case, check_stability: bool, explain: bool, trace: bool) -> tuple[Verdict, Launch]:
        """With the launch of the rewritten kernel."""
        context, launch = Context(case, self.options), case.program
        rewriter = KernelRewriter(context, check_stability, explain, trace)

        def rewrite() -> None:
            nonlocal launch
            launch = replace(launch, kernel=rewriter(launch.kernel))
            if rewriter.fired and (difference := kernels.behaviour(_reference(case.program, Outcome.INVALID), launch)):
                raise Failed(difference, Phase.REWRITTEN)

        return run_lane(rewrite, context, rewriter).verdict(compiles=False), launch

    def _direct(self, case: Case, check_stability: bool, trace: bool) -> Verdict:
        return self._pass_lane(case, check_stability, False, trace)[0]

    def _real(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        verdict, launch = self._pass_lane(case, check_stability, explain, trace=True)
        if not case.is_compiled or verdict.outcome is not Outcome.PASSED:
            return verdict
        toolchain, context = load_backend(case.backend, case.device, self.options.root), self._compiling(case)

        def lower() -> None:
            if toolchain.launcher is None:
                raise UsageError(f"the backend {case.backend} cannot run a kernel")
            expected = _reference(launch, Outcome.UNDECIDED if verdict.fired else Outcome.INVALID)
            with running_compiled(context, toolchain):
                actual = toolchain.launcher(launch)
            if difference := kernels.contents(expected, actual):
                raise Failed(difference, Phase.COMPILER)

        # The reference has cleared the rewritten kernel, so whatever Triton makes of it is Triton's doing.
        lowered, source = run_lane(lower, context).verdict(), (to_triton(launch.kernel),) if explain else ()
        return replace(lowered, fired=verdict.fired, graphs=verdict.graphs, generated_code=source)

    def _repeat_calls(self, context: Context, calls: tuple[int, ...], direct: bool) -> None:
        for _ in range(sum(calls)):
            with contextlib.suppress(Failed, NoVerdict):
                KernelRewriter(context, check_stability=False, trace=False)(context.case.program.kernel)


class Triton(KernelPasses):
    has_pass_lane = False

    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return not passes and super().recognises(passes, target)

    def _pass_lane(self, case: Case, check_stability: bool, explain: bool, trace: bool) -> tuple[Verdict, Launch]:
        return Verdict(Outcome.PASSED), case.program
