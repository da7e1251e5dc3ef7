"""Passes over FX graphs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from torch.fx import GraphModule

from magi_fuzz.assumptions import Scope
from magi_fuzz.backends.generated_code import recorded_code
from magi_fuzz.backends.registry import BACKENDS
from magi_fuzz.stages.stage import NeedsRealCapture, copy_module
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.blame import holds_only_torch_ops, is_our_refusal, unexplained
from magi_fuzz.trial.compiled_lane import Refused, check_fit, judge_compiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict, crash
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.lane_run import LaneRun, run_lane
from magi_fuzz.trial.pass_lane import judge_captured, judge_direct, plainly
from magi_fuzz.trial.rewriting import Rewriter
from magi_fuzz.trial.subjects.compiler import GraphSubject
from magi_fuzz.trial.subjects.subject import CAPTURE_ALLOWANCE
from magi_fuzz.trial.verdict import Case, Phase, TargetName, Verdict


class FxPasses(GraphSubject):
    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return True

    def try_out(self, passes: Sequence[Pass], target: TargetName, backend: str) -> list[str]:
        check_fit(contract_of(passes, target.stage, Scope()).stage, backend)
        return [each.doubt for each in passes if each.doubt]

    def _direct_lane(self, context: Context, rewriter: Rewriter) -> None:
        judge_direct(context, rewriter)

    def _captured_lane(self, context: Context, rewriter: Rewriter) -> None:
        judge_captured(context, rewriter)

    def _direct(self, case: Case, check_stability: bool, trace: bool) -> Verdict | None:
        if not case.domain.is_self_contained:
            return None
        context = Context(case, self.options)
        rewriter = Rewriter(context, check_stability, trace=trace)
        try:
            verdict = run_lane(lambda: self._direct_lane(context, rewriter), context, rewriter).verdict(compiles=False)
        except NeedsRealCapture:
            return None
        return self._with_guards_judged(case, verdict, lambda alone: self._direct(alone, False, False))

    def _captured(self, case: Case, check_stability: bool, explain: bool) -> tuple[LaneRun, Rewriter]:
        context = Context(case, self.options, CAPTURE_ALLOWANCE)
        rewriter = Rewriter(context, check_stability, keep_text=explain)
        return run_lane(lambda: self._captured_lane(context, rewriter), context, rewriter), rewriter

    def _with_pass(self, case: Case, alone: bool = False) -> tuple[LaneRun, Rewriter]:
        context = self._compiling(case)
        context.exhaustive = True  # one of the compiler's own faults must not hide one of the pass's
        rewriter = Rewriter(context, check_stability=False)
        return self._compiled(context, rewriter, alone), rewriter

    def _lanes(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        eager = self._captured(case, check_stability, explain)[0].verdict(compiles=False)
        is_excused = eager.failure is not None and eager.failure.is_excused and not eager.failure.needs_error
        is_compiled = self._toolchain(case).compiler is not None and self.is_compiled(case.target)
        if not is_compiled or not (eager.is_worth_compiling or is_excused):
            return eager
        with recorded_code(explain) as code:
            run, rewriter = self._with_pass(case)
        compiled = self._blamed(run, rewriter)
        if is_excused and (compiled.failure is None or compiled.failure.is_excused):
            compiled = replace(eager, compiled=compiled.compiled)
        return replace(compiled, graphs=eager.graphs, generated_code=tuple(code))

    def _blamed(self, run: LaneRun, rewriter: Rewriter) -> Verdict:
        """For the compiled lane's run of a rewritten graph that is right when run eagerly."""
        case = run.context.case
        if isinstance(run.stop, Refused) and rewriter.fired and self._pass_caused(run.stop, case, rewriter):
            refusal = crash("after the pass, torch.compile refuses the graph, and", run.stop.error, "refused")
            return replace(run, found=[Failed(refusal, Phase.COMPILER)], stop=None).verdict()
        if (verdict := run.verdict()).failure is None:
            return verdict
        with run.context.configured():
            without = self._compiling(replace(case, target=TargetName()))
            without.exhaustive = True
            own = unexplained(run.found, self._compiled(without).found)
        # A pass that writes a correct graph of torch's own ops has not caused torch's mistake in compiling it.
        if own and case.backend in BACKENDS and holds_only_torch_ops(self._captured(case, False, False)[1].rewrites):
            own = unexplained(own, self._with_pass(case, alone=True)[0].found)
        if own and (not own[0].difference.is_excused or verdict.failure.is_excused):
            return replace(run, found=own).verdict()
        return replace(verdict, failure=replace(verdict.failure, blame="compiler"))

    def _pass_caused(self, refusal: Refused, case: Case, rewriter: Rewriter) -> bool:
        if is_our_refusal(refusal, rewriter.stage, rewriter.rewrites):
            return False
        context = self._compiling(case)
        without = run_lane(lambda: judge_compiled(context, self._toolchain(case), lambda module: module), context)
        return without.stop is None and not any(failed.difference.kind == "crash" for failed in without.found)

    def _repeat_calls(self, context: Context, calls: tuple[int, ...], direct: bool) -> None:
        case, stage, counts = context.case, context.contract.stage, iter(calls)

        def give(module: GraphModule) -> GraphModule:
            for _ in range(next(counts, 0)):
                with contextlib.suppress(Failed, NoVerdict):
                    Rewriter(context, check_stability=False, trace=False)(copy_module(module), descend=False)
            return module

        with contextlib.suppress(Exception), context.configured():
            with contextlib.suppress(NeedsRealCapture):
                for module in stage.build(case.program, case.device).modules if direct else ():
                    give(module)
                if direct:
                    return
            captured = context.traced(stage.rewriting(give, plainly))
            for call in range(context.runnable.call_count):
                context.observe(captured, context.runnable.arguments(call))
