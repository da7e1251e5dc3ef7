"""One case in, one verdict out, with the blame settled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from magi_fuzz.backends.devices import select
from magi_fuzz.backends.generated_code import recorded_code
from magi_fuzz.backends.precision import apply_settings
from magi_fuzz.backends.registry import BACKENDS, Backend, load_backend
from magi_fuzz.domains.files.loading import file_spec, import_all
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.kir.lowering import to_triton
from magi_fuzz.oracles.behaviour import describe
from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.oracles.envelope import Envelope
from magi_fuzz.oracles.guard import guard_fault
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.stages.stage import NeedsRealCapture
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.trial.applying import Applier
from magi_fuzz.trial.blame import holds_only_torch_ops, is_our_refusal, unexplained
from magi_fuzz.trial.compiled_lane import Refused, compile_ahead, judge_calls, judge_compiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict, Watch, crash
from magi_fuzz.trial.contract import Contract
from magi_fuzz.trial.history import HISTORY, repeat_calls
from magi_fuzz.trial.kernel_lanes import KernelRewriter, judge_lowered, judge_rewritten
from magi_fuzz.trial.pass_lane import judge_captured, judge_direct
from magi_fuzz.trial.rewriting import Rewriter
from magi_fuzz.trial.verdict import Case, EarlierCalls, Failure, Outcome, Phase, Suspect, TargetName, Verdict

# The first capture in a process imports much of the compiler stack.
_CAPTURE_ALLOWANCE = 10.0


def _worst_first(found: Iterable[Failed]) -> list[Failed]:
    return sorted(found, key=lambda failed: failed.difference.is_excused)


@dataclass(frozen=True)
class _Trial:
    """One lane, run to its end."""

    context: Context
    rewriter: Applier | None
    found: list[Failed]
    stop: NoVerdict | None
    history_length: int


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
        check_stability = self._after_earlier_calls(case, direct=True) and check_stability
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
        check_stability = self._after_earlier_calls(case, direct=False) and check_stability
        if isinstance(program, Launch):
            return self._kernel(case, program, check_stability, explain)
        verdict = self._both_lanes(case, check_stability, explain)
        failure = verdict.failure
        if failure is None or not isinstance(program, Program) or not program.dynamic or case.earlier:
            return verdict

        def fails_when_first() -> bool:
            alone = replace(case, program=replace(program, calls=(program.calls[failure.call],)))
            return self._both_lanes(alone, check_stability=False, explain=False).failure is not None

        difference = guard_fault(failure.difference, failure.call, fails_when_first)
        if difference and "guard" in self.contract(case).waived:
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

    def _after_earlier_calls(self, case: Case, direct: bool) -> bool:
        """Makes them. Whether the pass may then be called more than it has to be."""
        for earlier in case.earlier:
            context = self._context(replace(case, program=earlier.program), _CAPTURE_ALLOWANCE)
            context.watch = lambda _, phase, seconds: self.watch(case, phase, seconds)
            repeat_calls(context, earlier.calls, direct)
        return not case.earlier

    def _kernel(self, case: Case, launch: Launch, check_stability: bool, explain: bool, trace: bool = True) -> Verdict:
        backend = load_backend(case.backend, case.device, self.root)
        context = self._context(case, backend.allowance)
        rewriter = KernelRewriter(context, check_stability, explain, trace) if case.target.passes else None
        launches = [launch]

        def rewrite() -> None:
            launches.extend([judge_rewritten(launch, rewriter)] if rewriter else [])

        verdict = self._through(rewrite, context, rewriter, compiles=False)
        if case.backend == "eager" or verdict.outcome is not Outcome.PASSED:
            return verdict
        # The reference has cleared the rewritten kernel, so whatever Triton makes of it is Triton's doing.
        lowered = self._through(lambda: judge_lowered(context, launches[-1], backend), context, None)
        source = (to_triton(launches[-1].kernel),) if explain else ()
        return replace(lowered, fired=verdict.fired, graphs=verdict.graphs, kernels=source)

    def _both_lanes(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        backend = load_backend(case.backend, case.device, self.root)
        eager = Verdict(Outcome.PASSED)
        if case.target.passes:
            context = self._context(case, _CAPTURE_ALLOWANCE)
            rewriter = Rewriter(context, check_stability, keep_text=explain)
            eager = self._through(lambda: judge_captured(context, rewriter), context, rewriter, compiles=False)
        has_zero_sign = eager.failure is not None and eager.failure.is_excused
        if backend.compiler is None or not (eager.is_worth_compiling or has_zero_sign):
            return eager
        with contextlib.ExitStack() as stack:
            kernels = stack.enter_context(recorded_code()) if explain else []
            trial = self._compiled(case, backend)
        compiled = self._blamed(trial, backend) if case.target.passes else self._verdict(trial)
        if has_zero_sign and (compiled.failure is None or compiled.failure.is_excused):
            compiled = replace(eager, compiled=compiled.compiled)
        return replace(compiled, graphs=eager.graphs, kernels=tuple(kernels))

    def _compiled(self, case: Case, backend: Backend, alone: bool = False, exhaustive: bool = False) -> _Trial:
        context = self._context(case, _CAPTURE_ALLOWANCE + backend.allowance)
        rewriter = Rewriter(context, check_stability=False) if case.target.passes else None
        # One of the compiler's own faults must not hide one of the pass's.
        context.exhaustive = exhaustive or rewriter is not None
        rewrite = rewriter.at_hook if rewriter else None
        return self._run(lambda: judge_compiled(context, backend, rewrite, alone), context, rewriter)

    def _blamed(self, trial: _Trial, backend: Backend) -> Verdict:
        """For the compiled lane's trial of a rewritten graph that is right when run eagerly."""
        case, rewriter = trial.context.case, trial.rewriter
        assert isinstance(rewriter, Rewriter)
        if isinstance(trial.stop, Refused) and rewriter.fired and self._pass_caused(trial.stop, trial, backend):
            refusal = crash("after the pass, torch.compile refuses the graph, and", trial.stop.error, "refused")
            return self._verdict(replace(trial, found=[Failed(refusal, Phase.COMPILER)], stop=None))
        if (verdict := self._verdict(trial)).failure is None:
            return verdict
        with trial.context.configured():
            without = self._compiled(replace(case, target=TargetName()), backend, exhaustive=True)
        own = unexplained(trial.found, without.found)
        # A pass that writes a correct graph of torch's own ops has not caused torch's mistake in compiling it.
        if own and case.backend in BACKENDS and self._is_plain(case):
            own = unexplained(own, self._compiled(case, backend, alone=True).found)
        if own and (not own[0].difference.is_excused or verdict.failure.is_excused):
            return self._verdict(replace(trial, found=own))
        return replace(verdict, failure=replace(verdict.failure, blame="compiler"))

    def _is_plain(self, case: Case) -> bool:
        context = self._context(case, _CAPTURE_ALLOWANCE)
        rewriter = Rewriter(context, check_stability=False)
        self._run(lambda: judge_captured(context, rewriter), context, rewriter)
        return holds_only_torch_ops(rewriter.rewrites)

    def _pass_caused(self, refusal: Refused, trial: _Trial, backend: Backend) -> bool:
        assert isinstance(trial.rewriter, Rewriter)
        if is_our_refusal(refusal, trial.rewriter.stage, trial.rewriter.rewrites):
            return False
        context = self._context(trial.context.case, _CAPTURE_ALLOWANCE + backend.allowance)
        without = self._run(lambda: judge_compiled(context, backend, lambda module: module), context, None)
        return without.stop is None and not any(failed.difference.kind == "crash" for failed in without.found)

    def _run(self, lane: Callable[[], None], context: Context, rewriter: Applier | None) -> _Trial:
        stop, length, program = None, HISTORY.length, context.case.program
        try:
            with context.configured():
                lane()
        except Failed as failed:
            failed.call = context.call if failed.call is None else failed.call
            context.found.append(failed)
        except NoVerdict as reason:
            stop = reason
        context.enter(Phase.OURS)
        if rewriter and any(rewriter.calls) and not isinstance(program, ProgramFile):
            HISTORY.note(context.case.target, EarlierCalls(program, tuple(rewriter.calls)))
        return _Trial(context, rewriter, _worst_first(context.found), stop, length)

    def _through(
        self, lane: Callable[[], None], context: Context, rewriter: Applier | None, compiles: bool = True
    ) -> Verdict:
        return self._verdict(self._run(lane, context, rewriter), compiles)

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

    def contract(self, case: Case) -> Contract:
        """Also imports what the case needs."""
        return self._context(case, allowance=0).contract

    def _context(self, case: Case, allowance: float) -> Context:
        select(case.device)
        context = Context(case, self.root, self.timeout, self.watch, allowance, self.coverage, self.ignored)
        # After the pass and a program file have been imported, which may have set others.
        if isinstance(case.program, ProgramFile):
            import_all([file_spec(case.program.path)], self.root)
        apply_settings(case.settings)
        context.enter(Phase.OURS)
        return context

    def _verdict(self, trial: _Trial, compiles: bool = True) -> Verdict:
        context, rewriter, stop = trial.context, trial.rewriter, trial.stop
        fired, graphs = (rewriter.fired, tuple(rewriter.texts)) if rewriter else (False, ())
        failed = trial.found[0] if trial.found else None
        if failed and failed.difference.kind in context.contract.waived:
            stop = NoVerdict(Outcome.UNDECIDED, f"the target waives {failed.difference.kind}")
            failed = None
        if failed:
            context.call = context.call if failed.call is None else failed.call
            try:
                context.require_defined()
            except NoVerdict as undefined:
                failed, stop = None, undefined
        if failed:
            failure = Failure(failed.difference, "compiler", failed.phase, in_graph=failed.in_graph, call=context.call)
            if rewriter is not None:
                failure = replace(failure, blame="pass", change=rewriter.change(), history_length=trial.history_length)
            doubt = (stop.reason if stop else context.undecided) if failure.is_excused else ""
            return Verdict(Outcome.FAILED, failure, doubt, rewriter is not None, compiles, graphs)
        if stop:
            return Verdict(stop.outcome, None, stop.reason, fired, graphs=graphs, cannot_run_here=stop.cannot_run_here)
        idle = rewriter is not None and not fired
        outcome = Outcome.IDLE if idle else Outcome.UNDECIDED if context.undecided else Outcome.PASSED
        sorts = frozenset(rewriter.sorts if rewriter else ())
        disturbed = tuple(rewriter.disturbed if rewriter else ())
        return Verdict(outcome, None, context.undecided, fired, compiles, graphs, sorts=sorts, disturbed=disturbed)
