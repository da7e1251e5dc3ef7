"""What the slots of a run share: its plan, its clock, its counts and its triage."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from dataclasses import replace

from magi_fuzz.backends.registry import EAGER, FROM_OUTSIDE, backend_named
from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.search_cache import SearchCache
from magi_fuzz.errors import Unavailable
from magi_fuzz.findings.triage import Triage
from magi_fuzz.search.orders import SearchResult
from magi_fuzz.targets.reached import Reached
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, TargetName
from magi_fuzz.workers.gpu_memory import measure_room
from magi_fuzz.workers.messages import SLOW_LIBRARIES
from magi_fuzz.workers.worker import Host, Worker

# A failure met near the end may overrun the budget by this much to be confirmed.
GRACE_SECONDS = 3.0
# For recognising a known fault that is met last: the seconds kept until one has been timed, and the most of the budget.
_FIRST_RESERVE, _MOST_RESERVED = 10.0, 0.3


class Campaign:
    def __init__(self, progress: Progress) -> None:
        self.progress, self.settings = progress, progress.settings
        self.deadline = progress.started + (self.settings.budget or math.inf)
        self.stop = threading.Event()
        self.search_cache = SearchCache(self.settings.cache)
        # How many slots each GPU of the first host has room for.
        self.room: dict[str, int] = {}
        self.cases_left = self.settings.cases or math.inf
        self._lock = threading.Lock()

    def out_of_time(self, grace: float = 0.0) -> bool:
        return self.stop.is_set() or time.monotonic() > self.deadline + grace

    def reserve(self) -> float:
        """How long before the deadline the search stops, so that a healthy run does not end on a failure."""
        if self.progress.index.failing() or not self.settings.budget:
            return 0.0
        longest = self.triage.longest_harmless
        wanted = 2 * longest or (_FIRST_RESERVE if self._has_known_faults else 0)
        return min(wanted, _MOST_RESERVED * self.settings.budget)

    def worker(self, host: Host, backend: str, device: str = "cpu", hash_seed: int = 0) -> Worker:
        return host.worker(backend, lambda: self.out_of_time(GRACE_SECONDS), device=device, hash_seed=hash_seed)

    def prepare(self, host: Host) -> tuple[Worker, Worker]:
        """Raises UsageError for whatever keeps the run from starting. Gives the first slot's workers."""
        named = {spec.partition(".")[0] for spec in self.settings.specs}
        packages = {name for name in named if not (self.settings.root / name).exists()}
        host.libraries = tuple(name for name in SLOW_LIBRARIES if name.partition(".")[0] in packages)
        with contextlib.ExitStack() as on_error:
            searcher = on_error.enter_context(self.worker(host, EAGER))
            settings = replace(self.settings, device=host.device(self.settings.device))
            if (usable := searcher.jobs().candidates(settings)) != ["cpu"]:
                self.room = measure_room(usable, searcher, self.progress.notes)
            plan = searcher.plan(settings, list(self.room) or usable)
            host.libraries = plan.libraries
            searcher.setup = replace(searcher.setup, device=plan.devices[0])
            while True:
                compiler = on_error.enter_context(self.worker(host, plan.backend, plan.devices[0]))
                try:
                    # On a GPU also to learn now, and not at the first finding, whether it takes a second process.
                    if backend_named(plan.backend).compiles or self.room:
                        FROM_OUTSIDE[plan.backend] = compiler.jobs().prepare(plan.backend, plan.devices[0])
                    break
                except Unavailable as reason:
                    plan = replace(plan, backend=backend_named(plan.backend).emulates)
                    is_idle = (Case(None, each, plan.backend_for(each)).tests_nothing for each in plan.targets)
                    if self.settings.backend or not plan.backend or any(is_idle):
                        raise
                    self.progress.notes.append(f"Inductor's C++ stands in for the emulated GPU: {reason}")
                    compiler.close()
            self.plan = self.progress.plan = plan
            self.progress.notes += plan.notes
            self.triage = Triage(self.settings, plan, self.progress.index, self.progress.elapsed)
            self.progress.problems = self.triage.corpus.problems
            saved = [finding.saved for finding in self.triage.corpus.findings]
            self._has_known_faults = any(
                each.status in ("known", "ignored") and each.case.target in plan.targets and each.blame == "pass"
                for each in saved
            )
            on_error.pop_all()
        return searcher, compiler

    def take_cases(self, wanted: int) -> int:
        """A negative number gives cases back."""
        with self._lock:
            taken = int(min(wanted, self.cases_left))
            self.cases_left -= taken
            return taken

    def count(self, target: TargetName, tally: Tally) -> None:
        with self._lock:
            self.progress.tallies[target] += tally

    def learn(self, target: TargetName, slot: int, result: SearchResult) -> None:
        self.search_cache.learn(str(target), slot, result)
        for error in result.errors:
            self.progress.index.note_error(error)
        self.note_reached(target, result)
        with self._lock:
            self.progress.silences[target] |= {each.example: each for each in result.silences}

    def note_reached(self, target: TargetName, found: SearchResult | Reached) -> None:
        with self._lock:
            self.progress.delegates |= found.delegates
            files = self.progress.files[target]
            files |= {name: file | files.get(name, file) for name, file in found.sources.items()}
