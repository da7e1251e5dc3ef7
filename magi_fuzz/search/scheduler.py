"""The one search loop: take a source's next case, judge it in the pass lane, and tell the source."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from magi_fuzz.errors import InternalError, UsageError, classified
from magi_fuzz.program import placement
from magi_fuzz.reduce.pipelines import narrowed
from magi_fuzz.reduce.shrinker import OnBest, unheard
from magi_fuzz.search.compiler import CompilerSource
from magi_fuzz.search.guided import GuidedSource
from magi_fuzz.search.hooked import GradientSource, TableSource
from magi_fuzz.search.kernels import KernelSource
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.search.silence import example_names, explain_silence
from magi_fuzz.search.source import Candidate, Source
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.targets.reached import Silence
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Suspect, Verdict
from magi_fuzz.tuning import TUNING

# By the names that subjects give.
SOURCES: dict[str, type[Source]] = {"guided": GuidedSource, "compiler": CompilerSource, "kernels": KernelSource}
SOURCES |= {"table": TableSource, "gradients": GradientSource}
_NOVELTY_MEMORY = 100_000


class Scheduler:
    """One worker's search of one target. `on_failure` is told of a failure as soon as it is seen."""

    def __init__(
        self, order: SearchOrder, root: Path, on_failure: OnBest = unheard, hints: Dictionary | None = None
    ) -> None:
        passes, subject = [load_pass(spec, root) for spec in order.target.passes], Judge(root).subject(order.target)
        self.hints = hints = hints or subject.hints(passes)
        self._source, self._has_pass_lane = SOURCES[subject.source](order, passes, hints, root), subject.has_pass_lane
        # An example draws the search to what is like it, and so away from whatever is not.
        self._sources = [self._source, *filter(None, [self._source.unaided() if self._has_pass_lane else None])]
        self._number = 0
        self._coverage, self._on_failure = Coverage(hints), on_failure
        self._has_assumptions = bool(order.scope.assumed or any(each.target.assume for each in passes))
        self._reached: set[int] = set()
        self._last_new, self._reported = 0, -1
        self._compiled: set[frozenset[str]] = set()
        # Those that went to the compiled lane unjudged. Their verdicts come with the next order.
        self._handed_on: list[Candidate] = []
        # The examples that have yet to be tried, by their ids, with their names.
        self._untried = dict(zip(map(id, self._source.examples), example_names(order.examples, passes), strict=False))
        self._silences: list[Silence] = []

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        source, self._silences = self._sources[0], []
        source.discovered = self._sources[-1].discovered = []
        for candidate, verdict in zip(self._handed_on, order.verdicts, strict=False):
            source.feedback(candidate, verdict, verdict.reached.features)
        source.offered.extend(order.offered)
        result = self._search(order, judge) if self._has_pass_lane else self._hand_on(order, judge)
        result = replace(result, discovered=tuple(source.discovered), delegates=frozenset(self._coverage.delegates))
        result = replace(result, silences=tuple(self._silences))
        if self._reported == len(self._reached):
            return result
        self._reported = len(self._reached)
        return replace(result, sources=self._coverage.files(self._reached), kept=source.kept())

    def _next(self, order: SearchOrder, judge: Judge) -> Candidate:
        """A source keeps to the contract nearly always. An example, or a program given more calls, may not."""
        self._number += 1
        unaided = self._sources[-1]
        every = 2 if unaided.has_fired or unaided.number < TUNING.unaided_patience else 4
        is_its_turn = self._number % every == 0 and self._number > len(self._sources[0].examples)
        self._source = unaided if is_its_turn else self._sources[0]
        self._source.number += 1
        while True:
            candidate = self._source.next(order)
            if not (self._has_assumptions and judge.broken(candidate.case)):
                return candidate

    def _hand_on(self, order: SearchOrder, judge: Judge) -> SearchResult:
        order = replace(order, for_compiler=True)
        self._handed_on = [self._next(order, judge) for _ in range(min(order.cases, order.batch_size))]
        batch = tuple((replace(each.case, backend=order.backend), None) for each in self._handed_on)
        return SearchResult(Tally(), to_compile=batch, kept=self._source.kept())

    def _search(self, order: SearchOrder, judge: Judge) -> SearchResult:
        result, errors = SearchResult(Tally()), list[InternalError]()
        tally, end = result.tally, time.monotonic() + order.seconds
        while tally.cases < order.cases and time.monotonic() < end and not (result.suspect or result.to_compile):
            case = None
            try:
                case = (candidate := self._next(order, judge)).case
                verdict = self._tried(candidate, judge)
                case = candidate.case
            except Exception as error:
                placement.require_usable(error)
                if isinstance(ours := classified(error), UsageError):
                    raise ours from None
                ours.case = case
                errors.append(ours)
                tally.count_case(Verdict(Outcome.UNDECIDED, reason="a fault in magi-fuzz itself"))
                continue
            tally.count_case(verdict)
            if verdict.failure is not None:
                result = replace(result, suspect=self._suspect(case, verdict.failure, judge))
            elif order.for_compiler and verdict.is_worth_compiling and self._is_new(case):
                result = replace(result, to_compile=((replace(case, backend=order.backend), verdict),))
        return replace(result, errors=tuple(errors))

    def _tried(self, candidate: Candidate, judge: Judge) -> Verdict:
        verdict = self._judged(candidate, judge, candidate.is_captured and not candidate.may_be_direct)
        if verdict.outcome is Outcome.UNBUILT and candidate.may_be_captured:
            candidate.is_captured = True
            verdict = self._judged(candidate, judge, captured=True)
        if verdict.outcome not in (Outcome.UNBUILT, Outcome.INVALID):
            self._source.feedback(candidate, verdict, self._coverage.features)
        self._source.has_fired |= verdict.fired
        name = self._untried.pop(id(candidate.case.program), None)
        if name and verdict.outcome is Outcome.IDLE and (silence := explain_silence(name, candidate.case, judge)):
            self._silences.append(silence)
        return verdict

    def _traced_share(self) -> float:
        if not self._source.has_fired:
            return 1.0
        is_stale = self._number - self._last_new > TUNING.stale_after
        affordable = (TUNING.affordable_features / (len(self._reached) + 1)) ** 2
        return max(TUNING.least_traced_share, min(0.2 if is_stale else 1, affordable))

    def _checks_stability(self) -> bool:
        return self._source.number % TUNING.stability_every == 1 or not self._source.has_fired

    def _direct(self, candidate: Candidate, judge: Judge, check_stability: bool) -> Verdict | None:
        """If it is its other values that fail, the candidate becomes the case that has them."""
        case, other = candidate.case, candidate.revalued
        if other is None:
            return judge.direct(case, check_stability, trace=False)
        both = replace(case, program=replace(other, calls=(*case.program.calls, *other.calls)))
        verdict = judge.direct(both, check_stability, trace=False)
        if verdict is not None and verdict.failure is not None and verdict.failure.call:
            candidate.case = replace(case, program=other)
        # Special values are often undefined or past judging, which says nothing about the first ones.
        is_spoiled = verdict is not None and verdict.outcome in (Outcome.INVALID, Outcome.UNDECIDED)
        return judge.direct(case, check_stability, trace=False) if is_spoiled else verdict

    def _judged(self, candidate: Candidate, judge: Judge, captured: bool) -> Verdict:
        """It leaves what the case reached in `_coverage.features`."""
        source, case = self._source, candidate.case
        traced = candidate.is_given or candidate.is_captured or source.choices.chance(self._traced_share())
        check_stability = self._checks_stability()
        self._coverage.features.clear()
        watched = replace(judge, coverage=candidate.watch or self._coverage) if traced or candidate.watch else judge
        verdict = watched.real(case, check_stability) if captured else self._direct(candidate, watched, check_stability)
        case = candidate.case
        if not self._coverage.features <= self._reached:
            self._reached |= self._coverage.features
            self._last_new = self._number
        if verdict is None or verdict.failure is None or verdict.failure.kind == "hang":
            return verdict or Verdict(Outcome.UNBUILT)
        self._on_failure(Suspect(case, verdict.failure))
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
