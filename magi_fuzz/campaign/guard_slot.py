"""A slot of `magi-fuzz guards`. Some turns search the pass as it is, and the rest search it with one guard forced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magi_fuzz.campaign.hash_seeds import HashSeedSchedule
from magi_fuzz.campaign.slot import Slot
from magi_fuzz.findings.proofs import GuardRecord, save_proof
from magi_fuzz.guards.records import Attack, Forcing
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.trial.verdict import Outcome, TargetName
from magi_fuzz.tuning import TUNING
from magi_fuzz.workers.messages import Pending
from magi_fuzz.workers.worker import WorkerDied

_ATTACKS_A_SURVEY = 4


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
        self._openings[order.target, self._searcher.life] = openings
        return survey.search

    def _attack(self, order: SearchOrder, forcing: Forcing) -> Attack:
        try:
            return self._searcher.jobs().attack(order, forcing)
        except WorkerDied as death:
            verdict = death.suspect and self._searcher.judge(death.suspect.case, order.timeout)
            return Attack(1, death.suspect if verdict and verdict.outcome in (Outcome.PASSED, Outcome.IDLE) else None)

    def _hash_seeds(self) -> HashSeedSchedule | None:
        return None

    def _attack_is_due(self, target: TargetName) -> bool:
        if self._settings.cases:  # by count, so that a seed always gives the same run
            return self._attacks[target] < _ATTACKS_A_SURVEY * self._surveys[target]
        due = TUNING.attack_time_share * (1 - self._share("triage"))
        return self._surveys[target] > TUNING.first_surveys and self._share("attack") < due

    def turn(self, order: SearchOrder) -> None:
        target = order.target
        self._surveys[target] += 1
        super().turn(order)
        while self._attack_is_due(target) and not self._campaign.out_of_time():
            self._attacks[target] += 1
            if (forcing := self._guards.least_tried(self._openings.get((target, self._searcher.life), ()))) is None:
                return
            with self._charged_to("attack"):
                attack = self._attack(replace(order, for_compiler=False), forcing)
            record = self._guards.records[forcing.guard]
            record.is_tried = True
            record.cases_fired += attack.cases_fired
            if attack.proof is not None and record.proof is None:
                record.proof = attack.proof
                self._attacks[target] -= 1
                if not self._settings.no_save:
                    record.path = save_proof(forcing.guard, attack.proof, self._settings, self._plan, self._searcher)
