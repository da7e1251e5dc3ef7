"""One core's worth of a run: how its time is split between searching, compiling and triage."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from magi_fuzz.campaign.hash_seeds import Visits
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.errors import DeviceBusy, InternalError, UsageError
from magi_fuzz.findings import leftovers
from magi_fuzz.findings.saved_cases import SHORT_TIMEOUT, where_it_was_met
from magi_fuzz.findings.triage import Allowance
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Outcome, Phase, Suspect, TargetName, Verdict
from magi_fuzz.workers.messages import Pending
from magi_fuzz.workers.worker import Worker, WorkerDied

# A turn ends after its host's slice of time, or after this many cases for each second of that.
_CASES_A_SECOND, _LARGEST_BATCH = 160, 40
_INSPECTED_EVERY = 10.0
_FIRST_BATCH = 4
# The most that compiling, and looking again at familiar failures, may each take of a slot's time.
_COMPILE_SHARE, _TRIAGE_SHARE = 0.35, 0.5
_LONGEST_SHRINK = 300.0
_LOST_WORKERS_TOLERATED = _ERRORS_TOLERATED = 10
# Of each target, under another hash seed.
_VISITING_TURNS = 4


class Slot:
    """Its two workers take turns, so a compiler's crash never costs the search."""

    def __init__(self, campaign: Campaign, number: int, device: str, searcher: Worker, compiler: Worker) -> None:
        self._campaign, self._number, self._searcher, self._compiler = campaign, number, searcher, compiler
        self._settings, self._plan = campaign.settings, campaign.plan
        self._device, self._slice = device, searcher.host.slice_seconds
        self._started = self._inspected = time.monotonic()
        self._spent: Counter[str] = Counter()
        self._fired: Counter[TargetName] = Counter()
        self._compiles: Counter[TargetName] = Counter()
        # The life of the searcher in which each search began, by hash seed and target.
        self._begun: dict[tuple[int, TargetName], int] = {}
        self._lost_in_a_row = self._errors_in_a_row = self._screened = self._searched = 0
        self._verdicts: tuple[Verdict, ...] = ()

    def run(self) -> None:
        try:
            self._run()
        except DeviceBusy as reason:  # another job may have filled it since the run began
            if not self._number:
                raise
            self._campaign.progress.notes.append(f"The run went on with one worker fewer, since {reason}.")

    def _run(self) -> None:
        with self._searcher, self._compiler:
            visits = None
            if self._number == 0:
                self._confirm_leftovers()
            if self._number == 0 and not self._settings.no_pass:
                unit = "cases" if self._settings.cases else "seconds"
                visits = Visits(self._searcher, self._settings.seed, self._plan.has_sets, unit)
            while all(self._take_turn(target, self._searcher) for target in self._plan.targets):
                if visits and (visitor := visits.next(start := self._measure())):
                    self._visit(visitor)
                    visits.ended(start, self._measure())
                self._renew_workers()

    def _measure(self) -> float:
        return self._searched if self._settings.cases else time.monotonic() - self._started

    def _visit(self, visitor: Worker) -> None:
        targets = self._plan.targets
        turns = 1 if self._settings.cases else math.ceil(_VISITING_TURNS / len(targets))
        with visitor, contextlib.suppress(DeviceBusy):
            all(self._take_turn(target, visitor) for target in targets for _ in range(turns))

    def _take_turn(self, target: TargetName, searcher: Worker) -> bool:
        """False if the search is over."""
        campaign = self._campaign
        # However few the cases, every target gets some.
        turn = min(_CASES_A_SECOND * self._slice, (self._settings.cases or math.inf) / len(self._plan.targets))
        if campaign.out_of_time(-campaign.reserve()) or not (cases := campaign.take_cases(math.ceil(turn))):
            return False
        tally = Tally()
        try:
            with self._surviving():
                self._work(target, cases, tally, searcher) if target.passes else self._hunt(target, cases, tally)
        finally:
            campaign.take_cases(tally.cases - cases)
            self._searched += tally.cases
        if self._has_found_enough():
            campaign.stop.set()
        return True

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """A fault of ours costs the case, unless nothing else gets done."""
        try:
            yield
            self._errors_in_a_row = 0
        except InternalError as error:
            self._errors_in_a_row += 1
            if self._errors_in_a_row > _ERRORS_TOLERATED:
                raise
            self._campaign.progress.index.note_error(error)

    def _confirm_leftovers(self) -> None:
        """The failures that an earlier run ended on."""
        index, here = self._campaign.progress.index, self._device
        for path, kept in leftovers.kept(self._settings, self._plan, self._campaign.progress.problems):
            backend = self._plan.backend_for(kept.case.target)
            case = where_it_was_met(kept.case, replace(kept.case, backend=backend, device=here))
            if case.backend == "eager" and not case.target.passes:
                continue
            with self._surviving(), self._searcher.fresh_for(case) as worker:
                index.unconfirmed[self] = kept
                failure = worker.judge(case, self._settings.timeout).failure
                try:
                    del index.unconfirmed[self]
                    if failure is not None:
                        self._triage(Suspect(case, failure), worker, None)
                finally:  # if this run ends on it too, it is kept anew
                    path.unlink(missing_ok=True)
            if self._has_found_enough():
                self._campaign.stop.set()

    def _renew_workers(self) -> None:
        if time.monotonic() - self._inspected < _INSPECTED_EVERY:
            return
        self._inspected = time.monotonic()
        # A new searcher makes other cases, and a run that is counted must not depend on the clock.
        for worker in (self._compiler,) if self._settings.cases else (self._compiler, self._searcher):
            if worker.needs_restart():
                worker.close()

    def _has_found_enough(self) -> bool:
        return self._campaign.progress.index.failing(drafts=False) >= (self._settings.max_findings or math.inf)

    @contextlib.contextmanager
    def _charged_to(self, account: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._spent[account] += time.monotonic() - start  # type: ignore[assignment]

    def _share(self, account: str) -> float:
        return self._spent[account] / (time.monotonic() - self._started)

    def _compile_is_due(self, target: TargetName) -> bool:
        if self._plan.backend_for(target) == "eager" or not target.passes:
            return not target.passes
        if self._settings.cases:  # by count, so that a seed always gives the same run
            return self._compiles[target] * self._campaign.compile_cost <= self._fired[target]
        # A first compile can be slow, so the pass lane goes first.
        head_start = min(5.0, 0.3 * (self._campaign.deadline - self._started))
        return time.monotonic() - self._started > head_start and self._share("compile") < _COMPILE_SHARE

    def _work(self, target: TargetName, cases: int, tally: Tally, searcher: Worker) -> None:
        campaign = self._campaign
        result = self._search(target, cases, searcher)
        tally.cases = result.tally.cases
        self._fired[target] += result.tally.fired
        campaign.count(target, result.tally)
        if result.suspect is not None:
            with self._charged_to("triage"):
                self._triage(result.suspect, searcher, target)
        if result.to_compile is not None:
            with self._charged_to("compile"):
                self._compile(target, *result.to_compile)

    def _batch_size(self, cases: int) -> int:
        """Batches start small, and the last ones end in time."""
        if not self._plan.builds_cpp:
            return 1
        size = min(cases, _LARGEST_BATCH, max(_FIRST_BATCH, self._screened))
        if self._settings.cases or not self._screened:
            return size
        affordable = (self._campaign.deadline - time.monotonic()) / (self._spent["compile"] / self._screened)
        return max(1, min(size, int(affordable / 2)))

    def _hunt(self, target: TargetName, cases: int, taken: Tally) -> None:
        batch, self._verdicts = self._search(target, self._batch_size(cases), self._searcher).to_screen, ()
        if not batch:
            return
        with self._charged_to("compile"), self._impatiently():
            try:
                self._verdicts = tuple(self._compiler.call("screen", batch, self._settings.timeout))
                judged = list(zip(batch, self._verdicts, strict=True))
            except WorkerDied as death:
                lost = Verdict(Outcome.UNDECIDED, reason="another case of its batch ended the worker")
                judged = [(death.suspect.case if death.suspect else batch[0], death.verdict)]
                judged += [(case, lost) for case in batch[1:]]
        self._screened += len(batch)
        for _, verdict in judged:
            taken.count_case(verdict)
        self._campaign.count(target, taken)
        for case, verdict in judged:
            if verdict.failure is not None and not self._has_found_enough():
                with self._charged_to("triage"):
                    self._triage(Suspect(case, verdict.failure), self._compiler, target)

    def _search(self, target: TargetName, cases: int, searcher: Worker) -> SearchResult:
        campaign, search_cache, key = self._campaign, self._campaign.search_cache, str(target)
        index, hash_seed, is_visitor = (
            campaign.progress.index,
            searcher.setup.hash_seed,
            searcher is not self._searcher,
        )
        has_begun, self._begun[hash_seed, target] = self._begun.get((hash_seed, target)) == searcher.life, searcher.life
        order = SearchOrder(
            target,
            self._device,
            seed=f"{self._settings.seed}/{hash_seed}/{searcher.life}/{target.stage}",
            themes=search_cache.themes.get(key, {}),
            cases=cases,
            seconds=self._slice if not self._settings.cases else math.inf,
            timeout=SHORT_TIMEOUT if target in index.hanging else self._settings.timeout,
            for_compiler=not is_visitor and self._compile_is_due(target),
            shuffled=self._plan.shuffles(target),
            generator_options=campaign.generator_options,
            examples=self._settings.examples,
            remembered=() if has_begun else search_cache.kept.get(key, ()),
            offered=search_cache.offers(key, self._number),
            backend=self._plan.backend_for(target),
            verdicts=self._verdicts,
        )

        def note_failure(news: Pending) -> None:
            if news.best is not None:
                index.unconfirmed[self] = replace(news.best, case=replace(news.best.case, hash_seed=hash_seed))

        try:
            result: SearchResult = searcher.call("search", order, meanwhile=note_failure)
        except WorkerDied as death:
            index.unconfirmed.pop(self, None)
            self._lost_in_a_row += death.suspect is None
            if self._lost_in_a_row > _LOST_WORKERS_TOLERATED:
                error = UsageError if death.is_users else InternalError
                raise error(f"worker after worker {death}, outside the code under test") from None
            (tally := Tally()).count_case(death.verdict)
            return SearchResult(tally, order.themes, death.suspect)
        index.unconfirmed.pop(self, None)
        self._lost_in_a_row = 0
        # A visitor has had too few cases to know what is worth keeping.
        campaign.learn(target, self._number, replace(result, kept=()) if is_visitor else result)
        return result

    @contextlib.contextmanager
    def _impatiently(self) -> Iterator[None]:
        """A case that has not failed yet gets no time past the budget."""
        patient, self._compiler.give_up = self._compiler.give_up, self._campaign.out_of_time
        try:
            yield
        finally:
            self._compiler.give_up = patient

    def _compile(self, target: TargetName, case: Case, counted: Verdict) -> None:
        self._compiles[target] += 1
        case = replace(case, backend=self._plan.backend_for(target))
        with self._impatiently():
            verdict = self._compiler.judge(case, self._settings.timeout)
        self._campaign.count(target, Tally.revision(counted, verdict))
        if verdict.failure is not None:
            self._triage(Suspect(case, verdict.failure), self._compiler, target)

    def _triage(self, suspect: Suspect, worker: Worker, counted_for: TargetName | None) -> None:
        now, end = time.monotonic(), self._campaign.deadline
        allowed = _LONGEST_SHRINK
        if suspect.failure.phase is Phase.COMPILER and self._settings.budget:
            allowed = min(allowed, self._settings.budget / 4)
        # Time is left for the confirmation, which for a hang takes the whole timeout.
        confirmation = self._settings.timeout if suspect.failure.kind == "hang" else 0
        hurried = not self._settings.cases and self._share("triage") > _TRIAGE_SHARE
        deadline = min(now + allowed, max(end - confirmation - 1, now + 1))
        allowance = Allowance(deadline, hurried, ends_run=deadline < now + allowed)
        count = functools.partial(self._campaign.count, counted_for) if counted_for else lambda tally: None
        self._campaign.triage.handle(suspect, worker, allowance, count)
