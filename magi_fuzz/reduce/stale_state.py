"""Finds the shortest run of earlier calls after which a pass fails, where a fresh process does not."""

from __future__ import annotations

import os
import pickle
import signal
import time
from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.backends.registry import backend_for
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.reduce.shrinker import OnBest, Shrinker
from magi_fuzz.trial.applying import STABILITY_TRIES
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, EarlierCalls, Failure, Outcome, Phase, Suspect, Verdict

# Counts up to this are tried one by one, since a fault that comes every so many calls would mislead a bisection.
_COUNTED_THROUGH = 16
_MOST_SHRUNK = 3


class _HistorySearch:
    """Each try runs in a fork of this process, in which the pass is loaded and has never been called."""

    def __init__(self, judge: Judge, deadline: float, on_best: OnBest, direct: bool) -> None:
        self._judge, self._deadline, self._on_best, self._direct = judge, deadline, on_best, direct
        self.best: Suspect | None = None

    def verdict(self, case: Case) -> Verdict:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                verdict = (self._direct and self._judge.direct(case)) or self._judge.real(case, check_stability=False)
                with open(writing, "wb") as stream:
                    pickle.dump(verdict, stream)
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb") as stream:
            answer, code = stream.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            name = signal.Signals(-code).name
            death = Difference("crash", f"the pass dies of {name}", cause=name)
            return Verdict(Outcome.FAILED, Failure(death, "pass", Phase.PASS, fatal=True))
        verdict = pickle.loads(answer) if answer else Verdict(Outcome.UNDECIDED)
        return Verdict(Outcome.UNDECIDED) if verdict.failure and verdict.failure.blame != "pass" else verdict

    def takes(self, case: Case) -> bool:
        is_late = self.best is not None and time.monotonic() > self._deadline
        failure = None if is_late else self.verdict(case).failure
        if failure is None or (self.best and failure.kind != self.best.failure.kind):
            return False
        self.best = Suspect(case, failure)
        self._on_best(self.best)
        return True

    @property
    def _case(self) -> Case:
        assert self.best is not None
        return self.best.case

    def _takes_earlier(self, earlier: Sequence[EarlierCalls]) -> bool:
        return tuple(earlier) != self._case.earlier and self.takes(replace(self._case, earlier=tuple(earlier)))

    def _repeat_own_program(self) -> None:
        """Often only the number of calls matters."""
        count = sum(sum(each.calls) for each in self._case.earlier)
        self._takes_earlier([EarlierCalls(self._case.program, (count,))])

    def _drop_programs(self) -> None:
        size = len(self._case.earlier)
        while size := size // 2:
            start = 0
            while start < len(earlier := self._case.earlier) > 1:
                start += 0 if self._takes_earlier(earlier[:start] + earlier[start + size :]) else size

    def _takes_count(self, index: int, count: int) -> bool:
        earlier = list(self._case.earlier)
        earlier[index] = replace(earlier[index], calls=(count,))
        return self._takes_earlier(earlier)

    def _lower_count(self, index: int) -> None:
        low, high = _COUNTED_THROUGH, sum(self._case.earlier[index].calls)
        if any(self._takes_count(index, count) for count in range(1, min(low + 1, high))):
            return
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._takes_count(index, middle) else (middle, high)

    def _shrink(self, index: int | None) -> None:
        """The failing program, or an earlier one."""
        whole, failure = self._case, self.best.failure  # type: ignore[union-attr]

        def with_program(case: Case) -> Case:
            if index is None:
                return case
            earlier = list(whole.earlier)
            earlier[index] = replace(earlier[index], program=case.program)
            return replace(whole, earlier=tuple(earlier))

        start = whole if index is None else replace(whole, program=whole.earlier[index].program)
        rules = start.domain.rules
        judge = ShrinkJudge(lambda cases: [self.verdict(with_program(case)) for case in cases])
        small = Shrinker(Suspect(start, failure), judge, self._deadline).shrink(rules.everything)
        self.best = Suspect(with_program(small.case), small.failure)
        self.takes(with_program(replace(small.case, program=rules.renamed(small.case.program))))

    def minimise(self) -> None:
        self._repeat_own_program()
        self._drop_programs()
        for index in range(min(len(self._case.earlier), _MOST_SHRUNK)):
            self._lower_count(index)
        self._shrink(None)
        self._repeat_own_program()
        for index, earlier in enumerate(self._case.earlier[:_MOST_SHRUNK]):
            if earlier.program != self._case.program:
                self._shrink(index)


def shortest_history(cases: Sequence[Case], judge: Judge, seconds: float, on_best: OnBest) -> Suspect | None:
    """For a fresh process. Each of `cases` has all the calls that came before it, and may fail after them."""
    deadline, last = time.monotonic() + seconds, cases[-1]
    judge.contract(last)
    # This loads the rest of the compiler, which each fork would do again.
    cheapest = backend_for(last.domain.artifact, "aot-eager", last.device)
    judge.real(replace(last, target=last.target.compiler, backend=cheapest, earlier=()))
    # The state may have turned while the pass was being tried again on the same graph.
    retried = [
        replace(last, earlier=(*last.earlier, EarlierCalls(last.program, (count,))))
        for count in range(1, STABILITY_TRIES + 1 if last.earlier else 0)
    ]
    for direct in (False,) if last.is_compiled else (True, False):
        search = _HistorySearch(judge, deadline, on_best, direct)
        if search.verdict(replace(last, earlier=())).failure:  # then it is the directly built graph that misled
            return None
        candidates = (case for case in (*cases, *retried) if case is cases[0] or time.monotonic() < deadline)
        if not any(map(search.takes, candidates)):
            return None
        search.minimise()
        exact = _HistorySearch(judge, deadline, on_best, direct=False)
        if search.best and (failure := exact.verdict(search.best.case).failure):
            return Suspect(search.best.case, failure)
    return None
