"""A slot of `magi-fuzz guards`. Some turns search the pass as it is, and the rest search it with one guard forced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magi_fuzz.campaign.slot import Slot
from magi_fuzz.findings.proofs import GuardRecord, save_proof
from magi_fuzz.guards.records import Attack, Forcing
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.trial.verdict import Outcome, TargetName
from magi_fuzz.tuning import TUNING
from magi_fuzz.workers.messages import Pending
from magi_fuzz.workers.worker import WorkerDied


class GuardSlot(Slot):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._guards = self._campaign.progress.guards
        # What the searcher knows how to attack, with the life in which it learnt that.
        self._openings: dict[tuple[TargetName, int], frozenset[Forcing]] = {}
        self._surveys, self._attacks = Counter[TargetName](), Counter[TargetName]()

    def _ask_for_cases(self, order: SearchOrder, meanwhile: Callable[[Pending], None]) -> SearchResult:
        survey = self._active.jobs(meanwhile).survey(order)
        with self._guards.lock:
            for guard in survey.guards:
                self._guards.records.setdefault(guard, GuardRecord()).is_reached |= guard in survey.reached
            openings = frozenset(each for each in survey.openings if each.guard in self._guards.records)
            for forcing in openings:
                self._guards.records[forcing.guard].has_blocked = True
        if self._active is self._searcher:
            self._openings[order.target, self._searcher.life] = openings
        return survey.search

    def _attack(self, order: SearchOrder, forcing: Forcing) -> Attack:
        try:
            return self._searcher.jobs().attack(order, forcing)
        except WorkerDied as death:
            verdict = death.suspect and self._searcher.judge(death.suspect.case, order.timeout)
            return Attack(1, death.suspect if verdict and verdict.outcome in (Outcome.PASSED, Outcome.IDLE) else None)

    def turn(self, order: SearchOrder) -> None:
        target = order.target
        self._surveys[target] += 1
        super().turn(order)
        due = (self._surveys[target] - TUNING.first_surveys) * (1 / TUNING.survey_share - 1)
        # A counted run may have only a few turns.
        due = max(due, 4 * self._surveys[target]) if self._settings.cases else due
        while self._attacks[target] < due and self._active is self._searcher and not self._campaign.out_of_time():
            self._attacks[target] += 1
            if (forcing := self._guards.least_tried(self._openings.get((target, self._searcher.life), ()))) is None:
                continue
            attack, record = (
                self._attack(replace(order, for_compiler=False), forcing),
                self._guards.records[forcing.guard],
            )
            record.cases_fired += attack.cases_fired
            if attack.proof is not None and record.proof is None:
                record.proof = attack.proof
                self._attacks[target] -= 1
                if not self._settings.no_save:
                    record.path = save_proof(forcing.guard, attack.proof, self._settings, self._plan, self._searcher)
