"""One case in, one verdict out, with the blame settled."""

from __future__ import annotations

from dataclasses import dataclass

from magi_fuzz.backends.devices import select
from magi_fuzz.backends.registry import load_backend
from magi_fuzz.oracles.behaviour import describe
from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.oracles.rounding.envelope import Envelope
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.trial.context import Context, TrialOptions
from magi_fuzz.trial.contract import Contract
from magi_fuzz.trial.subjects import SUBJECTS
from magi_fuzz.trial.subjects.subject import Subject
from magi_fuzz.trial.verdict import Case, Suspect, TargetName, Verdict


@dataclass(frozen=True)
class Judge(TrialOptions):
    def subject(self, target: TargetName) -> Subject:
        passes = [load_pass(spec, self.root) for spec in target.passes]
        return next(kind for kind in SUBJECTS if kind.recognises(passes, target))(self)

    def direct(self, case: Case, check_stability: bool = False, trace: bool = True) -> Verdict | None:
        """The pass lane on a directly built graph, or None if there can be none. A failure is only a suspicion.

        Without `trace` the pass runs twice as fast, but a failure does not say which of its lines edited the graph.
        """
        select(case.device)
        return self.subject(case.target).direct(case, check_stability, trace)

    def real(self, case: Case, check_stability: bool = True, explain: bool = False) -> Verdict:
        """Both lanes, through the real pipeline. With `explain`, the verdict holds graphs and generated code."""
        load_backend(case.backend, case.device, self.root)  # a case that cannot run here needs no pass
        select(case.device)
        return self.subject(case.target).real(case, check_stability, explain)

    def contract(self, case: Case) -> Contract:
        """Also imports what the case needs."""
        return Context(case, self).contract

    def broken(self, case: Case) -> frozenset[str]:
        """The assumptions of its contract that the case breaks."""
        assumed = self.contract(case).assumed
        return case.domain.rules.breaks(case.program, case.scope.example_ranks, assumed) if assumed else frozenset()

    def reference(self, suspect: Suspect) -> str:
        """What the program gives in float64 where it fails, or why that cannot be said."""
        place = suspect.failure.difference.place
        if place is None:
            return ""
        context = Context(suspect.case, self)
        try:
            return describe(Envelope(lambda: context.run_eagerly(suspect.failure.call), True, {}).sample(0, place))
        except Undecided as reason:
            return f"none, since {reason}"
