"""Takes cases through both lanes, counts their verdicts, and hands each failure to triage.

`run`, `check` and the Python API all drive their cases with this, and differ in where its jobs are done.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName, Verdict
from magi_fuzz.workers.worker import WorkerDied


class Driver(ABC):
    # Of the last cases that were handed on, for the search to learn from.
    _verdicts: tuple[Verdict, ...] = ()

    def _search(self, order: SearchOrder) -> SearchResult:
        raise NotImplementedError("this driver is given its cases")

    @abstractmethod
    def _screen(self, cases: Sequence[Case]) -> list[Verdict]:
        """May raise WorkerDied."""

    @abstractmethod
    def _count(self, target: TargetName, tally: Tally) -> None: ...

    @abstractmethod
    def _triage(self, suspect: Suspect, target: TargetName, was_handed_on: bool) -> None:
        """The case has been counted as decided."""

    def turn(self, order: SearchOrder) -> None:
        result = self._search(replace(order, verdicts=self._verdicts))
        self._count(order.target, result.tally)
        if result.suspect is not None:
            self._triage(result.suspect, order.target, was_handed_on=False)
        if result.to_compile:
            self.judge(order.target, result.to_compile)

    def judge(self, target: TargetName, batch: Sequence[tuple[Case, Verdict | None]]) -> list[Verdict]:
        """Each case comes with the verdict that it has been counted under, if any."""
        cases, self._verdicts = [case for case, _ in batch], ()
        try:
            self._verdicts = tuple(verdicts := self._screen(cases))
        except WorkerDied as death:
            lost = Verdict(Outcome.UNDECIDED, reason="another case of its batch ended the worker")
            verdicts = [death.verdict, *(lost for _ in cases[1:])]
            cases[0] = death.suspect.case if death.suspect and cases[1:] else cases[0]
        for (_, counted), verdict in zip(batch, verdicts, strict=True):
            self._count(target, Tally.revision(counted, verdict) if counted else Tally.of(verdict))
        for case, verdict in zip(cases, verdicts, strict=True):
            if verdict.failure is not None:
                self._triage(Suspect(case, verdict.failure), target, was_handed_on=True)
        return verdicts
