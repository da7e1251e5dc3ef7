"""Tries what the reductions propose, and keeps what is simpler and fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from magi_fuzz.shrink.rules import AnyReduction, rules_for
from magi_fuzz.trial.identity import has_same_origin, is_same_failure
from magi_fuzz.trial.verdict import Case, Failure, Phase, Suspect

# One wrong value shows as several kinds of failure, depending on what uses it. These lead back to the first.
_CAUSED_BY = {
    "value": ("dtype", "shape", "mutation"),
    "mutation": ("dtype", "shape", "value"),
    "gradient": ("dtype", "shape", "value"),
    "stride": ("shape",),
    "alias": ("dtype", "shape", "stride", "value"),
    "signed-zero": ("dtype", "shape", "value", "mutation", "gradient"),
    "stale-meta": ("dtype", "shape", "type"),
    "crash": ("dtype", "shape", "type", "value", "stride", "gradient"),
}


class Shrinker:
    """`judge` gives a case's failure, if any. `deadline` is on the `time.monotonic` clock."""

    def __init__(self, suspect: Suspect, judge: Callable[[Case], Failure | None], deadline: float) -> None:
        self.best, self._judge, self._deadline = suspect, judge, deadline
        self._rules = rules_for(suspect.case.program)
        self._verdicts: dict[str, Failure | None] = {}

    def shrink(self, reductions: Sequence[AnyReduction]) -> Suspect:
        while True:
            start = self.best
            self._drop_settings()
            for reduction in reductions:
                while self._take_first(reduction, self._is_simpler, is_same_failure):
                    pass
            if self.best is start and not self._find_cause():
                return self.best

    def _drop_settings(self) -> None:
        names = list(self.best.case.inductor_settings)
        for dropped in [names, *([name] for name in names)]:
            case = self.best.case
            kept = {name: value for name, value in case.settings.items() if name not in dropped}
            if kept != case.settings and time.monotonic() < self._deadline:
                self._take(replace(case, settings=kept), is_same_failure)

    def _find_cause(self) -> bool:
        """In a minimal program, an earlier value that is wrong is the cause of the later symptom."""
        failure = self.best.failure
        if failure.phase is not Phase.REWRITTEN or failure.fatal:
            return False

        def is_cause(candidate: Failure, symptom: Failure) -> bool:
            return candidate.kind in _CAUSED_BY.get(symptom.kind, ()) and has_same_origin(candidate, symptom)

        # These two lead to each other, so they must also make progress.
        allowed = self._is_simpler if failure.kind in ("value", "mutation") else lambda program: True
        return any(self._take_first(reduction, allowed, is_cause) for reduction in self._rules.exposing)

    def _is_simpler(self, program: Any) -> bool:
        return self._rules.complexity(program) < self._complexity

    def _take_first(
        self, reduction: AnyReduction, allowed: Callable[[Any], bool], keeps: Callable[[Failure, Failure], bool]
    ) -> bool:
        self._complexity = self._rules.complexity(self.best.case.program)
        for program in reduction(self.best.case.program):
            if time.monotonic() > self._deadline:
                break
            if allowed(program) and self._take(replace(self.best.case, program=program), keeps):
                return True
        return False

    def _take(self, case: Case, keeps: Callable[[Failure, Failure], bool]) -> bool:
        if (key := repr((case.program, case.settings))) not in self._verdicts:
            self._verdicts[key] = self._judge(case) if self._rules.is_valid(case.program) else None
        if (failure := self._verdicts[key]) and keeps(failure, self.best.failure):
            self.best = Suspect(case, failure)
            return True
        return False
