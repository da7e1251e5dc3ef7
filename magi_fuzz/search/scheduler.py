"""The pass lane's loop: take the next case, judge it, and note whether the pass fired."""

from __future__ import annotations

import hashlib
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from magi_fuzz.errors import InternalError, UsageError, classified
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.generators.kernels.statements import THEMES as KERNEL_THEMES
from magi_fuzz.program import placement
from magi_fuzz.program.data import Program
from magi_fuzz.reduce.pipelines import narrowed
from magi_fuzz.reduce.shrinker import OnBest, unheard
from magi_fuzz.search.orders import SearchOrder, SearchResult, Source
from magi_fuzz.search.themes import choose_among
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Suspect, TargetName, Verdict

LARGE_SHARE = 0.3
_STABILITY_EVERY = 100
_NOVELTY_MEMORY = 100_000
# Coverage slows a pass severalfold. So once it fires, few cases are traced if it is long or they reach nothing new.
_AFFORDABLE_FEATURES, _STALE_AFTER, _LEAST_TRACED = 2500, 150, 0.03


class Search(ABC):
    """One worker's cases for one target. They depend on the seed and the verdicts, and never on the clock."""

    def __init__(self, order: SearchOrder, dictionary: Dictionary) -> None:
        self._choices = SeededChoices(order.seed)
        self._themes = dict(order.themes)
        self._number = self._last_new = 0
        self._has_fired = False
        self._compiled: set[frozenset[str]] = set()
        self._coverage = Coverage(dictionary)
        self._reached: set[int] = set()
        self._reported = self._reported_code = -1
        self._latest: Case | None = None
        self.on_failure: OnBest = unheard

    @abstractmethod
    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict]: ...

    def _kept(self) -> tuple[Program, ...]:
        return ()

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        tally, end = Tally(), time.monotonic() + order.seconds
        suspect = to_compile = None
        errors: list[InternalError] = []
        while tally.cases < order.cases and time.monotonic() < end and not (suspect or to_compile):
            self._number += 1
            self._latest = None
            try:
                case, verdict = self._next(order, judge)
            except Exception as error:
                placement.require_usable(error)
                if isinstance(ours := classified(error), UsageError):
                    raise ours from None
                ours.case = self._latest
                errors.append(ours)
                tally.count_case(Verdict(Outcome.UNDECIDED, reason="a fault in magi-fuzz itself"))
                continue
            tally.count_case(verdict)
            self._has_fired |= verdict.fired
            if verdict.failure is not None:
                suspect = self._suspect(case, verdict.failure, judge)
            elif order.for_compiler and verdict.is_worth_compiling and self._is_new(case):
                to_compile = case, verdict
        result = SearchResult(tally, self._themes, suspect, to_compile, errors=tuple(errors))
        result = replace(result, delegates=frozenset(self._coverage.delegates))
        if self._reported == len(self._reached):
            return result
        sources = self._sources() if self._reported_code != len(self._coverage.code) else {}
        self._reported, self._reported_code = len(self._reached), len(self._coverage.code)
        return replace(result, unreached=self._coverage.unreached(self._reached), kept=self._kept(), sources=sources)

    def _sources(self) -> dict[str, Source]:
        return {
            file: Source(hashlib.sha256(Path(file).read_bytes()).hexdigest() if Path(file).is_file() else "", lines)
            for file, lines in self._coverage.unreached(()).items()
        }

    def _target(self, order: SearchOrder) -> TargetName:
        target = order.target
        return replace(target, passes=tuple(self._choices.shuffled(target.passes))) if order.shuffled else target

    def _count(self, arm: str, verdict: Verdict) -> None:
        tried, fired = self._themes.get(arm, (0, 0))
        self._themes[arm] = tried + 1, fired + verdict.fired

    def _traced_share(self) -> float:
        if not self._has_fired:
            return 1.0
        is_stale = self._number - self._last_new > _STALE_AFTER
        return max(_LEAST_TRACED, min(0.2 if is_stale else 1, (_AFFORDABLE_FEATURES / (len(self._reached) + 1)) ** 2))

    def _judged(self, case: Case, judge: Judge, captured: bool, traced: bool = False) -> Verdict:
        """It leaves what the case reached in `_coverage.features`."""
        self._latest = case
        traced = traced or captured or self._choices.chance(self._traced_share())
        check_stability = self._number % _STABILITY_EVERY == 1 or not self._has_fired
        self._coverage.features.clear()
        watched = replace(judge, coverage=self._coverage) if traced else judge
        verdict = (
            watched.real(case, check_stability) if captured else watched.direct(case, check_stability, trace=False)
        )
        if not self._coverage.features <= self._reached:
            self._reached |= self._coverage.features
            self._last_new = self._number
        if verdict is None or verdict.failure is None or verdict.failure.kind == "hang":
            return verdict or Verdict(Outcome.UNBUILT)
        self.on_failure(Suspect(case, verdict.failure))
        # Again, to learn which lines made the edit. A failure that does not repeat suggests an unstable pass.
        again = judge.real if captured else judge.direct
        repeated = again(case, check_stability)
        repeated = repeated if repeated and repeated.failure else again(case, True)
        return repeated if repeated and repeated.failure else verdict

    def _suspect(self, case: Case, failure: Failure, judge: Judge) -> Suspect:
        """Narrowed now where that is cheap, so that a pipeline's many orders do not make one fault look like many."""

        def directly(shorter: Case) -> Failure | None:
            verdict = judge.direct(shorter, check_stability=failure.kind == "unstable")
            return verdict.failure if verdict else None

        return Suspect(case, failure) if failure.kind == "hang" else narrowed(Suspect(case, failure), directly)

    def _is_new(self, case: Case) -> bool:
        ops = case.op_names
        if len(self._compiled) > _NOVELTY_MEMORY:
            self._compiled.clear()
        new = ops not in self._compiled
        self._compiled.add(ops)
        return new


class KernelSearch(Search):
    _ARMS = tuple(KERNEL_THEMES)

    def _case(self, order: SearchOrder, arm: str) -> Case:
        large = order.for_compiler and self._choices.chance(LARGE_SHARE)
        return Case(generate_launch(self._choices, arm, large), self._target(order), "eager", order.device)

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        if order.target.passes:
            return super().run(order, judge)
        cases = (self._case(order, self._choices.pick(self._ARMS)) for _ in range(order.cases))
        return SearchResult(Tally(), self._themes, to_screen=tuple(replace(c, backend=order.backend) for c in cases))

    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict]:
        case = self._case(order, arm := choose_among(self._choices, self._themes, self._ARMS))
        self._count(arm, verdict := self._judged(case, judge, captured=False))
        return case, verdict
