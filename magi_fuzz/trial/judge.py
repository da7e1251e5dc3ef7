"""One case in, one verdict out, with the blame settled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from magi_fuzz.backends.devices import apply_settings
from magi_fuzz.backends.kernels import recorded_kernels
from magi_fuzz.backends.registry import BACKENDS, Backend, load_backend
from magi_fuzz.kir.lowering import to_triton
from magi_fuzz.kir.nodes import Launch
from magi_fuzz.oracles.behaviour import describe
from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.oracles.envelope import Envelope
from magi_fuzz.oracles.guard import guard_fault
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.program.snapshot import Row
from magi_fuzz.stages.stage import NeedsRealCapture
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.trial.applying import Applier
from magi_fuzz.trial.compiled_lane import compile_ahead, judge_calls, judge_compiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict, Watch
from magi_fuzz.trial.kernel_lanes import KernelRewriter, judge_lowered, judge_rewritten
from magi_fuzz.trial.pass_lane import judge_captured, judge_direct
from magi_fuzz.trial.rewriting import Rewriter
from magi_fuzz.trial.terms import Terms
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Phase, Suspect, TargetName, Verdict

# The first capture in a process imports much of the compiler stack.
_CAPTURE_ALLOWANCE = 10.0


def _is_torch_own(row: Row) -> bool:
    if isinstance(row.target, torch._ops.OpOverload):
        return row.target.namespace in ("aten", "prims")
    if isinstance(row.target, torch._ops.HigherOrderOperator):
        return not any(isinstance(argument, torch._ops.OpOverload) for argument in row.args)
    owner = str(getattr(row.target, "__module__", "")).partition(".")[0]
    return row.op == "call_method" or owner in ("torch", "_operator")


@dataclass(frozen=True)
class Judge:
    root: Path
    timeout: float = 10.0
    watch: Watch = lambda case, phase, seconds: None
    # Takes note of what the passes run.
    coverage: Coverage | None = None
    # Kinds of difference that are not looked for.
    ignored: frozenset[str] = frozenset()

    def direct(self, case: Case, check_stability: bool = False, trace: bool = True) -> Verdict | None:
        """The pass lane on a directly built graph, or None if there can be none. A failure is only a suspicion.

        Without `trace` the pass runs twice as fast, but a failure does not say which of its lines edited the graph.
        """
        if isinstance(case.program, Launch):
            return self._kernel(replace(case, backend="eager"), case.program, check_stability, False, trace)
        if isinstance(case.program, ProgramFile):
            return None
        context = self._context(case, allowance=0)
        rewriter = Rewriter(context, check_stability, trace=trace)
        try:
            return self._through(lambda: judge_direct(context, rewriter), context, rewriter, compiles=False)
        except NeedsRealCapture:
            return None

    def real(self, case: Case, check_stability: bool = True, explain: bool = False) -> Verdict:
        """Both lanes, through the real torch.compile. With `explain`, the verdict holds graphs and kernels."""
        program = case.program
        if isinstance(program, Launch):
            return self._kernel(case, program, check_stability, explain)
        verdict = self._both_lanes(case, check_stability, explain)
        failure = verdict.failure
        if failure is None or not isinstance(program, Program) or not program.dynamic:
            return verdict

        def fails_when_first() -> bool:
            alone = replace(case, program=replace(program, calls=(program.calls[failure.call],)))
            return self._both_lanes(alone, check_stability=False, explain=False).failure is not None

        difference = guard_fault(failure.difference, failure.call, fails_when_first)
        if difference and "guard" in self.terms(case).waived:
            return replace(verdict, outcome=Outcome.PASSED, failure=None)
        return replace(verdict, failure=replace(failure, difference=difference)) if difference else verdict

    def begin(self, case: Case) -> Callable[[], Verdict]:
        """Compiles a program that has no pass, short of building its C++. What is returned does the rest."""
        backend, compiled = load_backend(case.backend, case.device, self.root), []
        context = self._context(case, _CAPTURE_ALLOWANCE + backend.allowance)
        early = self._through(lambda: compiled.append(compile_ahead(context, backend)), context, None)
        if not compiled:
            return lambda: early
        return lambda: self._through(lambda: judge_calls(context, backend, compiled[0]), context, None)

    def _kernel(self, case: Case, launch: Launch, check_stability: bool, explain: bool, trace: bool = True) -> Verdict:
        backend = load_backend(case.backend, case.device, self.root)
        context = self._context(case, backend.allowance)
        rewriter = KernelRewriter(context, check_stability, explain, trace) if case.target.passes else None
        try:
            launch = judge_rewritten(launch, rewriter) if rewriter else launch
        except (Failed, NoVerdict) as stop:
            return self._verdict(context, rewriter, stop)
        verdict = self._verdict(context, rewriter)
        if case.backend == "eager" or verdict.outcome is not Outcome.PASSED:
            return verdict
        # The reference has cleared the rewritten kernel, so whatever Triton makes of it is Triton's doing.
        lowered = self._through(lambda: judge_lowered(context, launch, backend), context, None)
        source = (to_triton(launch.kernel),) if explain else ()
        return replace(lowered, fired=verdict.fired, graphs=verdict.graphs, kernels=source)

    def _both_lanes(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        backend = load_backend(case.backend, case.device, self.root)
        verdict = Verdict(Outcome.PASSED)
        if case.target.passes:
            context = self._context(case, _CAPTURE_ALLOWANCE)
            rewriter = Rewriter(context, check_stability, keep_text=explain)
            verdict = self._through(lambda: judge_captured(context, rewriter), context, rewriter, compiles=False)
        if backend.compiler is None or not verdict.is_worth_compiling:
            return verdict
        with contextlib.ExitStack() as stack:
            kernels = stack.enter_context(recorded_kernels()) if explain else []
            compiled = self._compiled(case, backend)
        compiled = replace(compiled, graphs=verdict.graphs, kernels=tuple(kernels))
        if compiled.failure is None or not case.target.passes or self._pass_is_to_blame(case, backend):
            return compiled
        return replace(compiled, failure=replace(compiled.failure, blame="compiler"))

    def _compiled(self, case: Case, backend: Backend, alone: bool = False) -> Verdict:
        context = self._context(case, _CAPTURE_ALLOWANCE + backend.allowance)
        rewriter = Rewriter(context, check_stability=False) if case.target.passes else None
        return self._through(lambda: judge_compiled(context, backend, rewriter, alone), context, rewriter)

    def _through(
        self, lane: Callable[[], None], context: Context, rewriter: Applier | None, compiles: bool = True
    ) -> Verdict:
        try:
            with context.configured():
                lane()
        except Failed as stop:
            return replace(self._verdict(context, rewriter, stop), compiled=compiles)
        except NoVerdict as stop:
            return self._verdict(context, rewriter, stop)
        return replace(self._verdict(context, rewriter), compiled=compiles)

    def _pass_is_to_blame(self, case: Case, backend: Backend) -> bool:
        """For a rewritten graph that is right when run eagerly, and wrong when compiled."""
        context = self._context(case, _CAPTURE_ALLOWANCE)
        with context.configured():
            if self._compiled(replace(case, target=TargetName()), backend).failure:
                return False
        # A pass that writes a correct graph of torch's own ops has not caused torch's mistake in compiling it.
        rewriter = Rewriter(context, check_stability=False)
        with contextlib.suppress(Failed, NoVerdict), context.configured():
            judge_captured(context, rewriter)
        plain = all(_is_torch_own(row) for rewrite in rewriter.rewrites for row in rewrite.after.calls())
        return not (plain and case.backend in BACKENDS and self._compiled(case, backend, alone=True).failure)

    def reference(self, suspect: Suspect) -> str:
        """What the program gives in float64 where it fails, or why that cannot be said."""
        place = suspect.failure.difference.place
        if place is None or isinstance(suspect.case.program, Launch):
            return ""
        context = self._context(suspect.case, allowance=0)
        try:
            return describe(Envelope(lambda: context.run_eagerly(suspect.failure.call), fused=True).sample(0, place))
        except Undecided as reason:
            return f"none, since {reason}"

    def terms(self, case: Case) -> Terms:
        """Also imports what the case needs."""
        return self._context(case, allowance=0).terms

    def _context(self, case: Case, allowance: float) -> Context:
        apply_settings(case.settings)
        context = Context(case, self.root, self.timeout, self.watch, allowance, self.coverage, self.ignored)
        context.enter(Phase.OURS)
        return context

    def _verdict(self, context: Context, rewriter: Applier | None, stop: Failed | NoVerdict | None = None) -> Verdict:
        context.enter(Phase.OURS)
        fired, graphs = (rewriter.fired, tuple(rewriter.texts)) if rewriter else (False, ())
        if isinstance(stop, Failed) and stop.difference.kind in context.terms.waived:
            stop = NoVerdict(Outcome.UNDECIDED, f"the target waives {stop.difference.kind}")
        if isinstance(stop, Failed):
            try:
                context.require_defined()
            except NoVerdict as undefined:
                stop = undefined
        if isinstance(stop, NoVerdict):
            return Verdict(stop.outcome, reason=stop.reason, fired=fired, graphs=graphs)
        if stop is None:
            idle = rewriter is not None and not fired
            outcome = Outcome.IDLE if idle else Outcome.UNDECIDED if context.undecided else Outcome.PASSED
            sorts = frozenset(rewriter.sorts if rewriter else ())
            disturbed = tuple(rewriter.disturbed if rewriter else ())
            return Verdict(outcome, None, context.undecided, fired, graphs=graphs, sorts=sorts, disturbed=disturbed)
        failure = Failure(stop.difference, "compiler", stop.phase, in_graph=stop.in_graph, call=context.call)
        if rewriter is not None:
            failure = replace(failure, blame="pass", change=rewriter.change())
        return Verdict(Outcome.FAILED, failure, fired=rewriter is not None, graphs=graphs)
