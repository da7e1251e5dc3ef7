"""Both lanes for a kernel: the reference interpreter before and after the pass, then the reference against Triton."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from magi_fuzz.backends.registry import Backend
from magi_fuzz.errors import UsageError
from magi_fuzz.kir.interpreter import Buffers, KernelFault, run
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.traversal import copy_kernel
from magi_fuzz.oracles import kernels, structure
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.trial.applying import STABILITY_TRIES, Applier
from magi_fuzz.trial.compiled_lane import running_compiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict
from magi_fuzz.trial.verdict import Outcome, Phase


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
        def form_after(given: Kernel) -> object:
            try:
                return kernels.form(self._apply(given, contextlib.nullcontext()))
            except Failed as stop:
                return stop.difference.title

        first = kernels.form(rewritten)
        problem = structure.stability([first, *(form_after(kernel) for _ in range(STABILITY_TRIES))])
        return problem or (structure.idempotence(first, form_after(rewritten)) if self._is_idempotent else None)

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


def judge_rewritten(launch: Launch, rewriter: KernelRewriter) -> Launch:
    """Gives the launch of the rewritten kernel. Raises Failed or NoVerdict."""
    rewritten = replace(launch, kernel=rewriter(launch.kernel))
    if rewriter.fired and (difference := kernels.behaviour(_reference(launch, Outcome.INVALID), rewritten)):
        raise Failed(difference, Phase.REWRITTEN)
    return rewritten


def judge_lowered(context: Context, launch: Launch, backend: Backend) -> None:
    """Raises Failed or NoVerdict."""
    if backend.launcher is None:
        raise UsageError(f"the backend {context.case.backend} cannot run a kernel")
    expected = _reference(launch, Outcome.UNDECIDED if context.case.target.passes else Outcome.INVALID)
    with running_compiled(context, backend):
        actual = backend.launcher(launch)
    if difference := kernels.contents(expected, actual):
        raise Failed(difference, Phase.COMPILER)
