"""From a failing case to a minimal one that the real pipeline confirms, spending little on a known fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.backends.parts import CACHE, VIEW_REPLAY
from magi_fuzz.reduce.bisection import Probe, find_origin, is_cured
from magi_fuzz.reduce.bounds import Bounds
from magi_fuzz.reduce.explainer import Explainer
from magi_fuzz.reduce.identity import Signature, can_be_explained, signature
from magi_fuzz.reduce.orders import Reduced, ReduceOrder
from magi_fuzz.reduce.shrinker import OnBest, Shrinker, unheard
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, Origin, Outcome, Phase, Suspect, Verdict, is_same_failure


def _located(suspect: Suspect, origin: Origin) -> Suspect:
    return replace(suspect, failure=replace(suspect.failure, origin=origin))


class _Reducer:
    def __init__(self, order: ReduceOrder, judge: Judge, on_best: OnBest) -> None:
        self._order, self._on_best, case = order, on_best, order.suspect.case
        self._judge, self._rules, self._bounds = judge, case.domain.rules, Bounds(case, judge)
        # For each program that has been asked about, the factors of the known fault that it has.
        self._factors: dict[str, frozenset[str] | None] = {}
        self._quick, self._exact = judge.subject(case.target).shrink_judges(order.suspect)

    def _known_as(self, suspect: Suspect, is_shrunk: bool = True) -> Signature | None:
        """One rewrite can lack two guards, so a failure that looks like a known one must also depend on the same."""
        own = signature(suspect, is_shrunk)
        alike = {each.factors for each in self._order.known if own.looks_like(each)}
        if not all(alike) or (alike and not can_be_explained(suspect)):
            return own
        if alike and (key := repr(suspect.case.program)) not in self._factors:
            explainer = Explainer(suspect, self._judge, self._order.deadline)
            self._factors[key] = next(filter(explainer.depends_on, sorted(filter(None, alike), key=sorted)), None)
        return replace(own, factors=self._factors[key]) if alike and self._factors[key] else None

    def _is_known(self, suspect: Suspect, is_shrunk: bool = True) -> bool:
        return self._known_as(suspect, is_shrunk) is not None

    def _may_run(self, case: Case) -> bool:
        """Eager's kernels crash on some arguments, and the heartbeat then says which case to avoid."""
        self._judge.watch(case, Phase.OURS, self._judge.timeout)
        return not (self._order.avoid and repr(case.program) in self._order.avoid)

    def _screen(self, judge: ShrinkJudge, cases: Sequence[Case]) -> list[Verdict]:
        allowed = {at: case for at, case in enumerate(cases) if self._bounds.allow(case.program)}
        verdicts = dict(zip(allowed, judge.screen(list(allowed.values())) if allowed else (), strict=True))
        return [verdicts.get(at) or Verdict(Outcome.INVALID) for at in range(len(cases))]

    def _recognised(self, probe: Probe) -> Suspect | None:
        """With no shrinking: a crash by where it is raised, and any other fault by turning off a faulty part."""
        suspect = self._order.suspect
        if (suspect.failure.difference.cause or suspect.failure.is_excused) and self._is_known(suspect, False):
            return suspect
        if suspect.failure.fatal or not self._order.known:
            return None
        for part in (*probe(suspect.case, None).parts, VIEW_REPLAY, *([CACHE] if suspect.case.is_called_again else [])):
            guess = _located(suspect, Origin(part=part))
            if self._is_known(guess, False) and is_cured(probe, suspect.case, part):
                return guess
        return None

    def _shrunk(self, suspect: Suspect, judge: ShrinkJudge) -> Suspect:
        """First only far enough to tell whether the fault is known. If the subject has parts, with its origin."""
        allowed = replace(judge, screen=lambda cases: self._screen(judge, cases))
        shrinker = Shrinker(suspect, allowed, deadline := self._order.deadline, self._on_best, self._may_run)
        origin, bisected = Origin(), None
        for reductions in (self._rules.essentials if judge.probe else self._rules.structure, self._rules.everything):
            suspect = shrinker.shrink(reductions)
            if not origin.part and self._is_known(suspect):
                break
            if judge.probe and suspect is not bisected:
                if not (origin.part and is_cured(judge.probe, suspect.case, origin.part)):
                    origin = find_origin(judge.probe, suspect, deadline)
                bisected = suspect
            if self._is_known(suspect := _located(suspect, origin)):
                break
        if self._is_known(suspect):
            return suspect
        return replace(suspect, case=replace(suspect.case, program=self._rules.renamed(suspect.case.program)))

    def _confirmed(self, suspect: Suspect) -> Suspect | None:
        failure, origin = self._screen(self._exact, [suspect.case])[0].failure, suspect.failure.origin
        # An origin holds only for the failure that it was found for.
        if failure is None or (origin.layer and not is_same_failure(failure, suspect.failure)):
            return None
        return _located(Suspect(suspect.case, failure), origin)

    def run(self) -> Reduced:
        original, probe = self._order.suspect, self._quick.probe
        recognised = self._recognised(probe) if probe else None
        small = recognised or self._shrunk(original, self._quick)
        # A crash is also known by where it is raised, whatever its part.
        is_seen_twice = small.failure.origin.part and small.failure.difference.cause
        unshrunk = [signature(original, is_shrunk=False)] if is_seen_twice else []
        if known := self._known_as(small, is_shrunk=not recognised):
            return Reduced(small, (known, *unshrunk), is_known=True)
        seen_as = (signature(small), *unshrunk)
        # Running a fatal case again would end this worker too, and a hang is only proven by the full timeout.
        if self._quick is self._exact or small.failure.fatal or small.failure.kind == "hang":
            return Reduced(small, seen_as)
        if real := self._confirmed(small):
            return Reduced(real, tuple(dict.fromkeys((signature(real), *seen_as))))
        # The quick judge misled, at least once the case was small: go back, and shrink with the exact one.
        if (real := self._confirmed(original)) and (real := self._confirmed(self._shrunk(real, self._exact))):
            return Reduced(real, (signature(real),))
        is_imitated = self._judge.contract(original.case).stage.is_imitated or original.case.domain.has_symbols(
            original.case.program
        )
        repeats = is_imitated and self._screen(self._quick, [small.case])[0].failure is not None
        return Reduced(None, (signature(small),), is_imitation=repeats)


def reduce(order: ReduceOrder, judge: Judge, on_best: OnBest = unheard) -> Reduced:
    return _Reducer(order, judge, on_best).run()
