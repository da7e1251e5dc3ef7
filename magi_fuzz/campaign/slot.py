"""One core's worth of a run: how its time is split between searching, compiling and triage."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from magi_fuzz.backends.registry import backend_named
from magi_fuzz.campaign.driver import Driver
from magi_fuzz.campaign.hash_seeds import HashSeedSchedule
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.errors import DeviceBusy, InternalError, UsageError
from magi_fuzz.findings import leftovers
from magi_fuzz.findings.saved_cases import where_it_was_met
from magi_fuzz.findings.triage import TimeLimit
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Phase, Suspect, TargetName, Verdict
from magi_fuzz.tuning import TUNING
from magi_fuzz.workers.messages import Pending
from magi_fuzz.workers.worker import SHORT_TIMEOUT, Worker, WorkerDied

# A turn ends after its host's slice of time, or after this many cases for each second of that.
_CASES_A_SECOND, _LARGEST_BATCH = 160, 40
_INSPECTED_EVERY = 10.0
_FIRST_BATCH = 4
_LONGEST_SHRINK = 300.0
_LOST_WORKERS_TOLERATED = _ERRORS_TOLERATED = 10
# Of each target, under another hash seed.
_TURNS_UNDER_OTHER_SEED = 4


class Slot(Driver):
    """Its two workers take turns, so a compiler's crash never costs the search."""

    def __init__(self, campaign: Campaign, number: int, device: str, searcher: Worker, compiler: Worker) -> None:
        self._campaign, self._number, self._searcher, self._compiler = campaign, number, searcher, compiler
        self._settings, self._plan = campaign.settings, campaign.plan
        self._device, self._slice = device, searcher.host.slice_seconds
        self._started = self._inspected = time.monotonic()
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._fired: Counter[TargetName] = Counter()
        self._compiles: Counter[TargetName] = Counter()
        # The life of the searcher in which each search began, by hash seed and target.
        self._begun: dict[tuple[int, TargetName], int] = {}
        self._lost_in_a_row = self._errors_in_a_row = self._searched = 0
        # The searcher, or for a few turns a worker under another hash seed.
        self._active = searcher

    def run(self) -> None:
        try:
            with self._searcher, self._compiler:
                self._take_turns()
        except DeviceBusy as reason:  # another job may have filled it since the run began
            if not self._number:
                raise
            self._campaign.progress.notes.append(f"The run went on with one worker fewer, since {reason}.")

    def _take_turns(self) -> None:
        schedule = None
        if self._number == 0:
            self._confirm_leftovers()
            schedule = self._hash_seeds()
        while all(self._take_turn(target, self._searcher) for target in self._plan.targets):
            if schedule and (other := schedule.next(start := self._measure())):
                self._under_other_seed(other)
                schedule.ended(start, self._measure())
            self._renew_workers()

    def _hash_seeds(self) -> HashSeedSchedule | None:
        if not any(target.blame == "pass" for target in self._plan.targets):
            return None
        unit = "cases" if self._settings.cases else "seconds"
        return HashSeedSchedule(self._searcher, self._settings.seed, self._plan.has_sets, unit)

    def _measure(self) -> float:
        return self._searched if self._settings.cases else time.monotonic() - self._started

    def _under_other_seed(self, other: Worker) -> None:
        targets = self._plan.targets
        turns = 1 if self._settings.cases else math.ceil(_TURNS_UNDER_OTHER_SEED / len(targets))
        with other, contextlib.suppress(DeviceBusy):
            all(self._take_turn(target, other) for target in targets for _ in range(turns))

    def _take_turn(self, target: TargetName, searcher: Worker) -> bool:
        """False if the search is over."""
        campaign = self._campaign
        # However few the cases, every target gets some.
        turn = min(_CASES_A_SECOND * self._slice, (self._settings.cases or math.inf) / len(self._plan.targets))
        if campaign.out_of_time(-campaign.reserve()) or not (cases := campaign.take_cases(math.ceil(turn))):
            return False
        self._active, searched = searcher, self._searched
        try:
            with self._surviving():
                self.turn(self._order(target, cases))
        finally:
            campaign.take_cases(self._searched - searched - cases)
        self._stop_if_enough()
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
        index = self._campaign.progress.index
        for path, kept in leftovers.kept(self._settings, self._plan, self._campaign.progress.problems):
            backend = self._plan.backend_for(kept.case.target)
            case = where_it_was_met(kept.case, replace(kept.case, backend=backend, device=self._device))
            if case.tests_nothing:
                continue
            with self._surviving(), self._searcher.fresh_for(case) as worker:
                index.unconfirmed[self] = kept
                failure = worker.judge(case, self._settings.timeout).failure
                try:
                    del index.unconfirmed[self]
                    if failure is not None:
                        suspect = Suspect(case, failure)
                        self._campaign.triage.handle(suspect, worker, self._time_limit(suspect))
                finally:  # if this run ends on it too, it is kept anew
                    path.unlink(missing_ok=True)
            self._stop_if_enough()

    def _renew_workers(self) -> None:
        if time.monotonic() - self._inspected < _INSPECTED_EVERY:
            return
        self._inspected = time.monotonic()
        # A new searcher makes other cases, and a run that is counted must not depend on the clock.
        for worker in (self._compiler,) if self._settings.cases else (self._compiler, self._searcher):
            if worker.needs_restart():
                worker.close()

    def _stop_if_enough(self) -> None:
        if self._has_found_enough() and not self._campaign.progress.index.explaining:
            self._campaign.stop.set()

    def _has_found_enough(self) -> bool:
        return self._campaign.progress.index.failing(drafts=False) >= (self._settings.max_findings or math.inf)

    @contextlib.contextmanager
    def _charged_to(self, account: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._spent[account] += time.monotonic() - start

    def _share(self, *accounts: str) -> float:
        return sum(self._spent[each] for each in accounts) / (time.monotonic() - self._started)

    def _compile_is_due(self, target: TargetName) -> bool:
        backend = backend_named(self._plan.backend_for(target))
        if not backend.compiles or self._active is not self._searcher:
            return False
        if self._settings.cases:  # by count, so that a seed always gives the same run
            return self._compiles[target] * backend_named(self._plan.backend).cost <= self._fired[target]
        # A first compile can be slow, so the pass lane goes first.
        head_start = min(5.0, 0.3 * (self._campaign.deadline - self._started))
        compiling = self._share("compile", "triage of compiled")
        return time.monotonic() - self._started > head_start and compiling < TUNING.compile_time_share

    def _batch_size(self) -> int:
        """Batches start small, and the last ones end in time."""
        if not backend_named(self._plan.backend).builds_cpp(self._device):
            return 1
        size, compiled = min(_LARGEST_BATCH, max(_FIRST_BATCH, self._compiles.total())), self._compiles.total()
        if self._settings.cases or not compiled:
            return size
        affordable = (self._campaign.deadline - time.monotonic()) / (self._spent["compile"] / compiled)
        return max(1, min(size, int(affordable / 2)))

    def _order(self, target: TargetName, cases: int) -> SearchOrder:
        cache, key = self._campaign.search_cache, str(target)
        hash_seed, life = self._active.setup.hash_seed, self._active.life
        has_begun, self._begun[hash_seed, target] = self._begun.get((hash_seed, target)) == life, life
        return SearchOrder(
            target,
            self._device,
            seed=f"{self._settings.seed}/{hash_seed}/{life}/{target.stage}",
            cases=cases,
            seconds=self._slice if not self._settings.cases else math.inf,
            timeout=SHORT_TIMEOUT if target in self._campaign.progress.index.hanging else self._settings.timeout,
            for_compiler=self._compile_is_due(target),
            shuffled=self._plan.shuffles(target),
            examples=self._settings.examples,
            scope=self._settings.scope,
            remembered=() if has_begun else cache.kept.get(key, ()),
            offered=cache.offers(key, self._number),
            backend=self._plan.backend_for(target),
            batch_size=self._batch_size(),
        )

    def _ask_for_cases(self, order: SearchOrder, meanwhile: Callable[[Pending], None]) -> SearchResult:
        return self._active.jobs(meanwhile).search(order)

    def _search(self, order: SearchOrder) -> SearchResult:
        index, hash_seed = self._campaign.progress.index, self._active.setup.hash_seed

        def note_failure(news: Pending) -> None:
            if news.best is not None:
                index.unconfirmed[self] = replace(news.best, case=replace(news.best.case, hash_seed=hash_seed))

        try:
            result = self._ask_for_cases(order, note_failure)
        except WorkerDied as death:
            index.unconfirmed.pop(self, None)
            self._lost_in_a_row += death.suspect is None
            if self._lost_in_a_row > _LOST_WORKERS_TOLERATED:
                error = UsageError if death.is_users else InternalError
                raise error(f"worker after worker {death}, outside the code under test") from None
            return SearchResult(Tally.of(death.verdict), death.suspect)
        index.unconfirmed.pop(self, None)
        self._lost_in_a_row = 0
        # A worker under another hash seed has had too few cases to know what is worth keeping.
        learned = result if self._active is self._searcher else replace(result, kept=())
        self._campaign.learn(order.target, self._number, learned)
        self._compiles[order.target] += len(result.to_compile)
        return result

    def _screen(self, cases: Sequence[Case]) -> list[Verdict]:
        """A case that has not failed yet gets no time past the budget."""
        patient, self._compiler.give_up = self._compiler.give_up, self._campaign.out_of_time
        try:
            with self._charged_to("compile"):
                verdicts = self._compiler.jobs().screen(cases, self._settings.timeout)
            for verdict in verdicts:
                self._campaign.note_reached(cases[0].target, verdict.reached)
            return verdicts
        finally:
            self._compiler.give_up = patient

    def _count(self, target: TargetName, tally: Tally) -> None:
        self._searched += tally.cases
        self._fired[target] += tally.fired
        self._campaign.count(target, tally)

    def _triage(self, suspect: Suspect, target: TargetName, was_handed_on: bool) -> None:
        if self._has_found_enough():
            return
        with self._charged_to("triage of compiled" if was_handed_on else "triage"):
            worker = self._compiler if was_handed_on else self._active
            count = functools.partial(self._count, target)
            self._campaign.triage.handle(suspect, worker, self._time_limit(suspect), count)

    def _time_limit(self, suspect: Suspect) -> TimeLimit:
        now, end = time.monotonic(), self._campaign.deadline
        allowed = _LONGEST_SHRINK
        if suspect.failure.phase is Phase.COMPILER and self._settings.budget:
            allowed = min(allowed, self._settings.budget / 4)
        # Time is left for the confirmation, which for a hang takes the whole timeout.
        confirmation = self._settings.timeout if suspect.failure.kind == "hang" else 0
        hurried = not self._settings.cases and self._share("triage", "triage of compiled") > TUNING.triage_time_share
        deadline = min(now + allowed, max(end - confirmation - 1, now + 1))
        return TimeLimit(deadline, hurried, ends_run=deadline < now + allowed)
