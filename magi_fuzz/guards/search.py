"""Looks for programs that the pass gets wrong only when one of its guards is forced off."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from magi_fuzz.guards.conditions import Switchboard, instrument
from magi_fuzz.guards.records import Attack, Forcing, Survey
from magi_fuzz.reduce.bounds import Bounds
from magi_fuzz.reduce.shrinker import OnBest, Shrinker
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.search.source import Candidate
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, Verdict
from magi_fuzz.tuning import TUNING

# A forced pass may well loop for ever.
_LONGEST_CALL, _LONGEST_SHRINK = 1.0, 2.0
_RIGHT = (Outcome.PASSED, Outcome.IDLE)
_Note = Callable[[Case, Verdict, bool], None]


class _Survey(Scheduler):
    """`note` gets each verdict, and whether it is of a capture, while the switchboard still shows its case."""

    def __init__(self, order: SearchOrder, root: Path, board: Switchboard, note: _Note, on_failure: OnBest) -> None:
        super().__init__(order, root, on_failure)
        self._board, self._note = board, note

    def _judged(self, candidate: Candidate, judge: Judge, captured: bool) -> Verdict:
        self._board.seen.clear()
        verdict = super()._judged(candidate, judge, captured)
        self._note(candidate.case, verdict, captured)
        return verdict


class _Attacker(Scheduler):
    """To it, the pass is idle on a case unless the forced guard would have turned that case away."""

    def __init__(self, order: SearchOrder, root: Path, board: Switchboard, hints: Dictionary) -> None:
        super().__init__(order, root, hints=hints)
        self._board, self.may_capture = board, True

    def _checks_stability(self) -> bool:
        return self._source.number % TUNING.stability_every == 0

    def _judged(self, candidate: Candidate, judge: Judge, captured: bool) -> Verdict:
        if captured and not self.may_capture:
            return Verdict(Outcome.UNBUILT)
        self._board.seen.clear()
        verdict = super()._judged(candidate, judge, captured)
        is_own = self._board.has_overruled and not (verdict.failure and verdict.failure.is_excused)
        return verdict if is_own or verdict.outcome in (Outcome.UNBUILT, Outcome.INVALID) else Verdict(Outcome.IDLE)


class GuardSearch:
    """One worker's search of one target."""

    def __init__(self, order: SearchOrder, judge: Judge, board: Switchboard, on_failure: OnBest) -> None:
        self._root, self._board = judge.root, board
        passes = [load_pass(spec, judge.root) for spec in order.target.passes]
        self._guards = instrument(judge.subject(order.target).hints(passes), board)
        self._survey = _Survey(order, judge.root, board, self._note, on_failure)
        self._attacks: dict[Forcing, _Attacker] = {}
        self._reached: set[int] = set()
        # An attack on one of these needs no captures, which would take most of its time.
        self._met_directly: set[Forcing] = set()
        # The cases that each guard turned away, and that no attack has had yet. Those that fired are the nearer misses.
        self._turned_away: defaultdict[Forcing, list[tuple[bool, int, Case]]] = defaultdict(list)
        # They are small, and one often proves several guards.
        self._proofs: list[Case] = []
        self._is_right: dict[str, bool] = {}

    def _note(self, case: Case, verdict: Verdict, captured: bool) -> None:
        self._reached.update(number for number, _ in self._board.seen)
        for forcing in self._board.openings() if verdict.outcome in _RIGHT else ():
            self._met_directly.update(() if captured else [forcing])
            kept = self._turned_away[forcing]
            kept.append((case.domain.has_symbols(case.program), (case.size or 0) - 2 * len(self._board.seen), case))
            if len(kept) > 2 * TUNING.seeds_for_a_guard:
                kept[:] = sorted(kept, key=lambda each: each[:2])[: TUNING.seeds_for_a_guard]

    def survey(self, order: SearchOrder, judge: Judge) -> Survey:
        result, guards = self._survey.run(order, judge), self._board.guards
        return Survey(result, self._guards, frozenset(guards[at] for at in self._reached), frozenset(self._turned_away))

    def _needs_guard(self, judge: Judge, is_real: bool) -> Callable[[Case], Verdict]:
        """A judge under which a case fails only if the pass as it is does not."""

        def run(case: Case) -> Verdict:
            if is_real:
                return judge.real(case, check_stability=False)
            return judge.direct(case) or Verdict(Outcome.UNBUILT)

        def judged(case: Case) -> Verdict:
            if (verdict := run(case)).failure is None or verdict.failure.is_excused:
                return replace(verdict, failure=None)
            with self._board.forcing(None):
                if not is_real:
                    return verdict if run(case).outcome in _RIGHT else Verdict(Outcome.INVALID)
                if (key := repr(case)) not in self._is_right:
                    self._is_right[key] = run(case).outcome in _RIGHT
            return verdict if self._is_right[key] else Verdict(Outcome.INVALID)

        return judged

    def _shrunk(self, case: Case, judge: Judge) -> Case | None:
        quick = self._needs_guard(judge, is_real=judge.direct(case) is None)
        bounds, rules = Bounds(case, judge), case.domain.rules

        def screen(cases: Sequence[Case]) -> list[Verdict]:
            return [quick(each) if bounds.allow(each.program) else Verdict(Outcome.INVALID) for each in cases]

        if (failure := quick(case).failure) is None:
            return None
        shrinker = Shrinker(Suspect(case, failure), ShrinkJudge(screen), time.monotonic() + _LONGEST_SHRINK)
        return replace(case, program=rules.renamed(shrinker.shrink(rules.everything).case.program))

    def _confirmed(self, case: Case | None, judge: Judge) -> Suspect | None:
        if case is None or (failure := self._needs_guard(judge, is_real=True)(case).failure) is None:
            return None
        self._proofs += [] if case in self._proofs else [case]
        return Suspect(case, failure)

    def attack(self, order: SearchOrder, forcing: Forcing, judge: Judge) -> Attack:
        judge = replace(judge, timeout=min(judge.timeout, _LONGEST_CALL))
        kept = sorted(self._turned_away.get(forcing, ()), key=lambda each: each[:2])[: TUNING.seeds_for_a_guard]
        seeds, self._turned_away[forcing] = tuple(case.program for *_, case in kept), []
        order = replace(order, seed=f"{order.seed}/{forcing.guard.line}", remembered=seeds, offered=(), verdicts=())
        with self._board.forcing(forcing):
            if forcing in self._attacks:
                order = replace(order, offered=seeds)
            else:
                quick = self._needs_guard(judge, is_real=False)
                for case in (each for each in self._proofs if quick(each).failure):
                    if proof := self._confirmed(case, judge):
                        return Attack(1, proof)
                self._attacks[forcing] = _Attacker(order, self._root, self._board, self._survey.hints)
            self._attacks[forcing].may_capture = forcing not in self._met_directly
            result = self._attacks[forcing].run(order, judge)
            proof = self._confirmed(self._shrunk(result.suspect.case, judge), judge) if result.suspect else None
        if proof is not None:
            del self._attacks[forcing]
        return Attack(result.tally.fired, proof)
