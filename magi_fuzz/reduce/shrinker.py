"""Tries what the reductions propose, and keeps what is simpler and fails in the same way."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from magi_fuzz.domains.domain import Reduction
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Phase, Suspect, Verdict, has_same_origin, is_same_failure

OnBest = Callable[[Suspect], None]


def unheard(best: Suspect) -> None:
    pass


class Shrinker:
    """`deadline` is on the `time.monotonic` clock.

    `on_best` is told the case that it starts from, and each better one. `may_run` is asked before a case first runs.
    """

    def __init__(
        self,
        suspect: Suspect,
        judge: ShrinkJudge,
        deadline: float,
        on_best: OnBest = unheard,
        may_run: Callable[[Case], bool] = lambda case: True,
    ) -> None:
        self._may_run = may_run
        self.best, self._judge, self._deadline, self._on_best = suspect, judge, deadline, on_best
        on_best(suspect)
        self._rules = suspect.case.domain.rules
        self._verdicts: dict[str, Verdict] = {}

    def shrink(self, reductions: Sequence[Reduction]) -> Suspect:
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
            kept = {name: value for name, value in case.torch_config.items() if name not in dropped}
            if kept != case.torch_config and time.monotonic() < self._deadline:
                self._take(iter([replace(case, torch_config=kept)]), is_same_failure)

    def _find_cause(self) -> bool:
        """In a minimal program, an earlier value that is wrong is the cause of the later symptom."""
        failure = self.best.failure
        if failure.phase is not Phase.REWRITTEN or failure.fatal:
            return False

        def is_cause(candidate: Failure, symptom: Failure) -> bool:
            return candidate.kind in KINDS[symptom.kind].caused_by and has_same_origin(candidate, symptom)

        # Kinds that lead to each other must also make progress.
        is_mutual = any(failure.kind in KINDS[cause].caused_by for cause in KINDS[failure.kind].caused_by)
        allowed = self._is_simpler if is_mutual else lambda program: True
        return any(self._take_first(reduction, allowed, is_cause) for reduction in self._rules.exposing)

    def _is_simpler(self, program: Any) -> bool:
        return self._rules.complexity(program) < self._complexity

    def _take_first(
        self, reduction: Reduction, allowed: Callable[[Any], bool], keeps: Callable[[Failure, Failure], bool]
    ) -> bool:
        self._complexity = self._rules.complexity(self.best.case.program)
        case = self.best.case
        candidates = itertools.takewhile(lambda _: time.monotonic() <= self._deadline, reduction(case.program))
        return self._take((replace(case, program=each) for each in candidates if allowed(each)), keeps)

    def _take(self, cases: Iterator[Case], keeps: Callable[[Failure, Failure], bool]) -> bool:
        """The first that fails in the same way."""
        waiting: dict[str, Case] = {}
        for case in cases:
            if (key := repr((case.program, case.torch_config))) not in self._verdicts:
                is_valid = self._rules.is_rejected if self.best.failure.needs_error else self._rules.is_valid
                if self._may_run(case) and is_valid(case.program):
                    waiting[key] = case
                else:
                    self._verdicts[key] = Verdict(Outcome.INVALID)
            elif self._accept(key, case, keeps):
                return True
            if len(waiting) >= self._judge.at_once and self._settle(waiting, keeps):
                return True
        return self._settle(waiting, keeps)

    def _settle(self, waiting: dict[str, Case], keeps: Callable[[Failure, Failure], bool]) -> bool:
        cases = dict(waiting)
        waiting.clear()
        if cases:
            self._verdicts.update(zip(cases, self._judge.screen(list(cases.values())), strict=True))
        return any(self._accept(key, case, keeps) for key, case in cases.items())

    def _accept(self, key: str, case: Case, keeps: Callable[[Failure, Failure], bool]) -> bool:
        failure, best = self._verdicts[key].failure, self.best.failure
        # A smaller program is no gain if its difference looks like rounding.
        if failure and keeps(failure, best) and failure.difference.is_slight <= best.difference.is_slight:
            self.best = Suspect(case, failure)
            self._on_best(self.best)
            return True
        return False
