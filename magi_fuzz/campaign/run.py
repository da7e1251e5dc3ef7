"""A fuzzing run: one thread for each slot, each driving its workers through both lanes."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from magi_fuzz.campaign import cache
from magi_fuzz.campaign.findings import Ledger
from magi_fuzz.campaign.messages import Plan, SearchOrder, SearchResult, Tally
from magi_fuzz.campaign.triage import SHORT_TIMEOUT, Triage
from magi_fuzz.campaign.worker import Abandoned, Worker, WorkerDied
from magi_fuzz.corpus.store import require_writable
from magi_fuzz.errors import InternalError, Unavailable, UsageError
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Outcome, Phase, Suspect, Target

_SLICE_SECONDS, _SLICE_CASES = 0.25, 40
# The most that compiling, and looking again at familiar failures, may each take of a slot's time.
_COMPILE_SHARE, _TRIAGE_SHARE = 0.35, 0.5
# A failure met near the end may overrun the budget by this much to be confirmed.
_GRACE_SECONDS = 4.0
_LONGEST_SHRINK = 300.0
_MOST_WORKERS, _WORKERS_PER_GPU = 8, 4
_LOST_WORKERS_TOLERATED = 10


@dataclass
class Progress:
    """The state of a run, while it lasts and after."""

    settings: Settings
    started: float = field(default_factory=time.monotonic)
    plan: Plan | None = None
    workers: int = 0
    tallies: defaultdict[Target, Tally] = field(default_factory=lambda: defaultdict(Tally))
    ledger: Ledger = field(default_factory=Ledger)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    # What ended the run after fuzzing had begun.
    error: UsageError | InternalError | None = None

    @property
    def total(self) -> Tally:
        return sum(list(self.tallies.values()), Tally())

    @property
    def idle_passes(self) -> list[str]:
        fired: Counter[str] = Counter()
        for target in self.plan.targets if self.plan else ():
            if target.passes:
                fired[target.name] += self.tallies[target].fired
        return [name for name, count in fired.items() if not count]

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.error is not None:
            return 2
        if self.ledger.failing():
            return 1
        tested = self.total.compiled if self.settings.no_pass else self.total.cases
        return 3 if not tested or self.idle_passes else 0


class _Campaign:
    """What the slots share."""

    def __init__(self, progress: Progress, scratch: Path) -> None:
        self.progress, self.settings, self._scratch = progress, progress.settings, scratch
        self.deadline = progress.started + (self.settings.budget or math.inf)
        self.stop = threading.Event()
        self.themes = cache.load_themes(self.settings.cache)
        self._cases_left = self.settings.cases or math.inf
        self._lock = threading.Lock()

    def elapsed(self) -> float:
        return time.monotonic() - self.progress.started

    def out_of_time(self, grace: float = 0.0) -> bool:
        return self.stop.is_set() or time.monotonic() > self.deadline + grace

    def worker(self, backend: str) -> Worker:
        # The emulator's patches are global, and what it compiles must never be taken for real GPU code.
        caches = self._scratch / ("emulated" if backend == "emulated-gpu" else "stock")
        return Worker(self.settings.root, caches, lambda: self.out_of_time(_GRACE_SECONDS))

    def prepare(self) -> tuple[Worker, Worker]:
        """Raises UsageError for whatever keeps the run from starting. Gives the first slot's workers."""
        with contextlib.ExitStack() as on_error:
            searcher = on_error.enter_context(self.worker("eager"))
            try:
                plan: Plan = searcher.call("plan", self.settings)
            except WorkerDied as death:
                raise UsageError(f"the worker {death} while loading {', '.join(self.settings.passes)}") from None
            while True:
                compiler = on_error.enter_context(self.worker(plan.backend))
                try:
                    self.compile_cost = plan.backend != "eager" and compiler.call(
                        "prepare", plan.backend, plan.devices[0]
                    )
                    break
                except Unavailable as reason:
                    if self.settings.backend or plan.backend != "emulated-gpu":
                        raise
                    self.progress.notes.append(f"Inductor's C++ stands in for the emulated GPU: {reason}")
                    compiler.close()
                    plan = replace(plan, backend="inductor")
            self.plan = self.progress.plan = plan
            self.triage = Triage(self.settings, plan, self.worker, self.elapsed)
            self.progress.ledger = self.triage.ledger
            on_error.pop_all()
        return searcher, compiler

    def take_cases(self, wanted: int) -> int:
        """A negative number gives cases back."""
        with self._lock:
            taken = int(min(wanted, self._cases_left))
            self._cases_left -= taken
            return taken

    def count(self, target: Target, tally: Tally) -> None:
        with self._lock:
            self.progress.tallies[target] += tally


class _Slot:
    """One core's worth of work. Its two workers take turns, so a compiler's crash never costs the search."""

    def __init__(self, campaign: _Campaign, number: int, searcher: Worker, compiler: Worker) -> None:
        self._campaign, self._number, self._searcher, self._compiler = campaign, number, searcher, compiler
        self._settings, self._plan = campaign.settings, campaign.plan
        self._device = self._plan.devices[number % len(self._plan.devices)]
        self._started = time.monotonic()
        self._spent: Counter[str] = Counter()
        self._fired: Counter[Target] = Counter()
        self._compiles: Counter[Target] = Counter()
        self._deaths = self._lost_in_a_row = 0

    def run(self) -> None:
        campaign = self._campaign
        with self._searcher, self._compiler, contextlib.suppress(Abandoned):
            for target in itertools.cycle(self._plan.targets):
                if campaign.out_of_time() or not (cases := campaign.take_cases(_SLICE_CASES)):
                    break
                tally = Tally()
                try:
                    self._work(target, cases, tally)
                finally:
                    campaign.take_cases(tally.cases - cases)
                if campaign.triage.ledger.failing() >= (self._settings.max_findings or math.inf):
                    campaign.stop.set()

    @contextlib.contextmanager
    def _charged_to(self, account: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._spent[account] += time.monotonic() - start  # type: ignore[assignment]

    def _share(self, account: str) -> float:
        return self._spent[account] / (time.monotonic() - self._started)

    def _compile_is_due(self, target: Target) -> bool:
        if self._plan.backend == "eager" or not target.passes:
            return not target.passes
        if self._settings.cases:  # by count, so that a seed always gives the same run
            return self._compiles[target] * self._campaign.compile_cost <= self._fired[target]
        # A first compile can be slow, so the pass lane goes first.
        head_start = min(5.0, 0.3 * (self._campaign.deadline - self._started))
        return time.monotonic() - self._started > head_start and self._share("compile") < _COMPILE_SHARE

    def _work(self, target: Target, cases: int, tally: Tally) -> None:
        campaign = self._campaign
        result = self._search(target, cases)
        tally.cases = result.tally.cases
        self._fired[target] += result.tally.fired
        campaign.count(target, result.tally)
        if result.suspect is not None:
            with self._charged_to("triage"):
                self._triage(result.suspect, self._searcher)
        if result.to_compile is not None:
            with self._charged_to("compile"):
                self._compile(replace(result.to_compile, backend=self._plan.backend), tally)

    def _search(self, target: Target, cases: int) -> SearchResult:
        campaign, key = self._campaign, str(target)
        order = SearchOrder(
            target,
            self._device,
            seed=f"{self._settings.seed}/{self._number}/{self._deaths}/{target.stage}",
            themes=campaign.themes.get(key, {}),
            cases=cases,
            seconds=_SLICE_SECONDS if not self._settings.cases else math.inf,
            timeout=SHORT_TIMEOUT if target in campaign.triage.hanging else self._settings.timeout,
            for_compiler=self._compile_is_due(target),
        )
        try:
            result: SearchResult = self._searcher.call("search", order)
        except WorkerDied as death:
            self._deaths += 1
            self._lost_in_a_row += death.suspect is None
            if self._lost_in_a_row > _LOST_WORKERS_TOLERATED:
                raise InternalError(f"worker after worker {death}, outside the code under test") from None
            met = int(death.suspect is not None)
            return SearchResult(Tally(cases=met, fired=met), order.themes, death.suspect)
        self._lost_in_a_row = 0
        campaign.themes[key] = result.themes
        return result

    def _compile(self, case: Case, taken: Tally) -> None:
        self._compiles[case.target] += 1
        patient = self._compiler.give_up
        self._compiler.give_up = self._campaign.out_of_time  # no grace for a case that has not failed yet
        try:
            verdict = self._compiler.judge(case, self._settings.timeout)
        finally:
            self._compiler.give_up = patient
        tally = Tally()
        if case.target.passes:
            tally.count_outcome(verdict)
        elif verdict.outcome is not Outcome.INVALID:
            tally.count_case(verdict)
            taken.cases += 1
        self._campaign.count(case.target, tally)
        if verdict.failure is not None:
            self._triage(Suspect(case, verdict.failure), self._compiler)

    def _triage(self, suspect: Suspect, worker: Worker) -> None:
        now, end = time.monotonic(), self._campaign.deadline
        allowed = _LONGEST_SHRINK
        if suspect.failure.phase is Phase.COMPILER and self._settings.budget:
            allowed = min(allowed, self._settings.budget / 4)
        # Time is left for the confirmation, which for a hang takes the whole timeout.
        confirmation = self._settings.timeout if suspect.failure.kind == "hang" else 0
        hurried = not self._settings.cases and self._share("triage") > _TRIAGE_SHARE
        deadline = min(now + allowed, max(end - confirmation - 1, now + 1))
        self._campaign.triage.handle(suspect, worker, deadline, hurried)


def _worker_count(settings: Settings, plan: Plan) -> int:
    limit = _MOST_WORKERS if plan.devices == ("cpu",) else _WORKERS_PER_GPU * len(plan.devices)
    return settings.workers or min(len(os.sched_getaffinity(0)), limit)


def _conduct(campaign: _Campaign) -> None:
    progress = campaign.progress

    def guarded(work: Callable[[], None]) -> None:
        try:
            work()
        except Abandoned:
            pass
        except Exception as error:
            progress.error = error if isinstance(error, UsageError | InternalError) else InternalError.from_error(error)
            campaign.stop.set()

    def start_slots() -> None:
        pairs = [campaign.prepare()]
        progress.workers = _worker_count(campaign.settings, campaign.plan)
        pairs += [
            (campaign.worker("eager"), campaign.worker(campaign.plan.backend)) for _ in range(progress.workers - 1)
        ]
        slots = [_Slot(campaign, number, *pair) for number, pair in enumerate(pairs)]
        threads = [threading.Thread(target=guarded, args=(slot.run,)) for slot in slots]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        progress.notes += dict.fromkeys(campaign.triage.problems)
        if campaign.settings.cache:
            cache.save_themes(campaign.settings.cache, campaign.themes)

    guarded(start_slots)


def run(settings: Settings, on_tick: Callable[[Progress], None] = lambda progress: None) -> Progress:
    """Raises UsageError if the run cannot start. After Ctrl-C it returns what it has."""
    require_writable(settings.corpus, "the corpus")
    if settings.cache:
        require_writable(settings.cache, "the search cache")
    if settings.json:
        require_writable(settings.json.parent, "the summary")
    progress = Progress(settings)
    with tempfile.TemporaryDirectory(prefix="magi-fuzz-", ignore_cleanup_errors=True) as scratch:
        campaign = _Campaign(progress, Path(scratch))
        finished = threading.Event()

        def conduct() -> None:
            _conduct(campaign)
            finished.set()

        threading.Thread(target=conduct).start()
        try:
            while not finished.wait(0.1):
                progress.seconds = campaign.elapsed()
                on_tick(progress)
        except KeyboardInterrupt:
            progress.interrupted = True
        finally:
            campaign.stop.set()
            finished.wait()
        progress.seconds = campaign.elapsed()
    if progress.error is not None and progress.plan is None and not progress.interrupted:
        raise progress.error
    return progress
