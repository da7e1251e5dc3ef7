"""torch.compile itself, with no pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import torch

from magi_fuzz.backends.backend import INDUCTOR, Part, Toolchain
from magi_fuzz.backends.cpp_batches import BATCH
from magi_fuzz.backends.generated_code import recorded_code
from magi_fuzz.backends.parts import watched
from magi_fuzz.backends.registry import backend_named, load_backend
from magi_fuzz.backends.shortcuts import shortcuts
from magi_fuzz.domains.domain import Function
from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.guard import guard_fault
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.oracles.rounding.shadow import DRAWS_RANDOM_NUMBERS
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.blame import unexplained
from magi_fuzz.trial.compiled_lane import compile_ahead, draws, judge_calls, judge_compiled, judge_stream, own_stream
from magi_fuzz.trial.context import Context, Failed, NoVerdict
from magi_fuzz.trial.lane_run import LaneRun, run_lane
from magi_fuzz.trial.rewriting import Rewriter
from magi_fuzz.trial.subjects.subject import ShrinkJudge, Subject
from magi_fuzz.trial.subjects.users_backend import backend_dictionary, covered, placed
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName, Verdict, is_same_failure

# One start of g++ costs about as much as taking this many small programs to C++.
_SHRUNK_AT_ONCE = 5


class GraphSubject(Subject):
    """Whatever is judged by sending a program through torch.compile."""

    @abstractmethod
    def _lanes(self, case: Case, check_stability: bool, explain: bool) -> Verdict: ...

    def _real(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        verdict = self._lanes(case, check_stability, explain)
        return self._with_guards_judged(case, verdict, lambda alone: self._lanes(alone, False, False))

    def _with_guards_judged(self, case: Case, verdict: Verdict, judge: Callable[[Case], Verdict | None]) -> Verdict:
        failure = verdict.failure
        if failure is None or case.earlier or not (alone := case.domain.only_call(case.program, failure.call)):
            return verdict

        def fails_when_first() -> bool:
            first = judge(replace(case, program=alone))
            return first is not None and first.failure is not None

        difference = guard_fault(failure.difference, failure.call, fails_when_first)
        if difference and difference.kind in Context(case, self.options).contract.waived:
            return replace(verdict, outcome=Outcome.PASSED, failure=None)
        return replace(verdict, failure=replace(failure, difference=difference)) if difference else verdict

    def _toolchain(self, case: Case) -> Toolchain:
        return load_backend(case.backend, case.device, self.options.root)

    def _compiled(self, context: Context, rewriter: Rewriter | None = None, alone: bool = False) -> LaneRun:
        toolchain, rewrite = self._toolchain(context.case), rewriter.at_hook if rewriter else None
        return run_lane(lambda: judge_compiled(context, toolchain, rewrite, alone), context, rewriter)


@dataclass(frozen=True)
class TorchCompile(GraphSubject):
    """`screen` and `probe` note the parts that ran, and build C++ in batches. Only `real` confirms their failures."""

    # C++ kernels are not built and do nothing, so only what is not a number is judged.
    skips_kernels: bool = False
    source, has_pass_lane, template = "compiler", False, "compiler.py.jinja"

    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return not passes

    def _lanes(self, case: Case, check_stability: bool, explain: bool) -> Verdict:
        if self._toolchain(case).compiler is None:
            return Verdict(Outcome.PASSED)
        with recorded_code(explain) as code:
            verdict = self._users(case) if backend_named(case.backend).is_users else self._stock(case)
        return replace(verdict, generated_code=tuple(code))

    def _stock(self, case: Case) -> Verdict:
        context = self._compiling(case)
        return self._with_own_stream(context, self._compiled(context).verdict())

    def _has_own_stream(self, context: Context) -> bool:
        case = context.case
        is_inductor = backend_named(case.backend).layer == INDUCTOR and not self.skips_kernels
        return is_inductor and case.domain.may_draw(case.program) and draws(context)

    def _with_own_stream(self, context: Context, verdict: Verdict, compiled: Function | None = None) -> Verdict:
        """`verdict` is with eager's draws. Even those can come in another order, which leaves the values undecided."""
        is_sound_so_far = verdict.outcome is Outcome.PASSED or verdict.reason == DRAWS_RANDOM_NUMBERS
        if not (is_sound_so_far and self._has_own_stream(context)):
            return verdict
        toolchain, context = self._toolchain(context.case), self._compiling(context.case)
        assert toolchain.compiler is not None
        function = compiled or context.traced(toolchain.compiler, reset=not context.case.domain.is_self_contained)
        own = run_lane(lambda: judge_stream(context, toolchain, function), context).verdict()
        return verdict if own.outcome is Outcome.PASSED else own

    def _exhaustively(self, case: Case, coverage: Coverage | None = None) -> LaneRun:
        """One of torch's faults must not hide one of the backend's."""
        context, toolchain = self._compiling(case), self._toolchain(case)
        context.exhaustive = True
        assert toolchain.compiler is not None
        with covered(toolchain.compiler, coverage) if coverage else nullcontext(toolchain.compiler) as compiler:
            return run_lane(lambda: judge_compiled(context, replace(toolchain, compiler=compiler), None), context)

    def _users(self, case: Case) -> Verdict:
        run = self._exhaustively(case, self.options.coverage)
        if (verdict := run.verdict()).failure is None:
            return verdict
        own, shown = run.found, []
        for name in reversed(backend_named(case.backend).cheaper):
            with suppress(UsageError):  # that backend is not on this machine
                beneath = self._exhaustively(replace(case, backend=name))
                if len(left := unexplained(own, beneath.found)) < len(own):
                    shown.append((name, beneath.verdict()))
                if not (own := left):
                    break
        if own and (not own[0].difference.is_excused or verdict.failure.is_excused):
            return replace(run, found=[placed(own[0])]).verdict()
        name, theirs = shown[0]
        return replace(theirs, failure=replace(theirs.failure, beneath=name)) if theirs.failure else theirs

    def _with_coverage(self, case: Case) -> Verdict:
        coverage = Coverage(backend_dictionary(case.backend, self.options.root))
        verdict = replace(self, options=replace(self.options, coverage=coverage)).probe(case)
        return replace(verdict, reached=coverage.reached())

    def probe(self, case: Case, off: Part | None = None) -> Verdict:
        with shortcuts(), BATCH.installed(self.skips_kernels), watched(off) as ran:
            return replace(self.real(case), parts=tuple(dict.fromkeys(ran)))

    def screen(self, cases: Sequence[Case]) -> list[Verdict]:
        if backend_named(cases[0].backend).is_users:
            return list(map(self._with_coverage, cases))
        return self._screen(cases)

    def _screen(self, cases: Sequence[Case]) -> list[Verdict]:
        # A file's functions are the same objects in every case, and Dynamo would give them all one graph.
        if len(cases) == 1 or not (self._batches(cases[0]) and cases[0].domain.is_self_contained):
            return list(map(self.probe, cases))
        torch._dynamo.reset()
        begun = []
        with shortcuts(), BATCH.installed():
            for case in cases:
                with watched() as ran:
                    begun.append((self._begin(case), tuple(dict.fromkeys(ran))))
            verdicts = [replace(finish(), parts=parts) for finish, parts in begun]
        # Compiling ahead lets a later call's graph serve an earlier call.
        return [
            self.probe(case) if verdict.failure and case.is_called_again else verdict
            for case, verdict in zip(cases, verdicts, strict=True)
        ]

    def _batches(self, case: Case) -> bool:
        backend = backend_named(case.backend)
        return backend.builds_cpp(case.device) and not (self.skips_kernels or backend.is_users)

    def _begin(self, case: Case) -> Callable[[], Verdict]:
        """Compiles a program, short of building its C++. What is returned does the rest."""
        toolchain, context, compiled = self._toolchain(case), self._compiling(case), list[Function]()

        def compile_both() -> None:
            compiled.append(compile_ahead(context, toolchain))
            if self._has_own_stream(context):
                with own_stream(), suppress(Failed, NoVerdict):  # it is tried again, and then judged
                    compiled.append(compile_ahead(context, toolchain))

        def finish() -> Verdict:
            verdict = run_lane(lambda: judge_calls(context, toolchain, compiled[0]), context).verdict()
            return self._with_own_stream(context, verdict, compiled[1] if compiled[1:] else None)

        early = run_lane(compile_both, context).verdict()
        return finish if compiled else lambda: early

    def shrink_judges(self, suspect: Suspect) -> tuple[ShrinkJudge, ShrinkJudge]:
        """The quick one skips the kernels, if the failure shows even so."""
        case, failure = suspect.case, suspect.failure
        batches = self._batches(case) and not failure.fatal
        exact = ShrinkJudge(self._screen, _SHRUNK_AT_ONCE if batches else 1, self.probe)
        # A loop's test would read what no kernel has written.
        if (
            not batches
            or failure.difference.in_stream
            or KINDS[failure.kind].is_numeric
            or not case.domain.is_straight_line(case.program)
        ):
            return exact, exact
        numeric = frozenset(kind.name for kind in KINDS.values() if kind.is_numeric)
        quick = TorchCompile(replace(self.options, ignored=numeric), skips_kernels=True)
        found = quick.probe(case).failure
        return ShrinkJudge(quick.screen, 1, quick.probe) if found and is_same_failure(found, failure) else exact, exact
