"""What the slots of a run share: its plan, its clock, its counts and its triage."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from magi_fuzz.campaign import cache
from magi_fuzz.campaign.messages import Plan, SearchResult, Tally
from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.triage import Triage
from magi_fuzz.campaign.worker import Worker, WorkerDied
from magi_fuzz.errors import Unavailable, UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.trial.verdict import KERNEL, TargetName

# A failure met near the end may overrun the budget by this much to be confirmed.
_GRACE_SECONDS = 4.0


class Campaign:
    def __init__(self, progress: Progress, scratch: Path) -> None:
        self.progress, self.settings, self._scratch = progress, progress.settings, scratch
        self.deadline = progress.started + (self.settings.budget or math.inf)
        self.stop = threading.Event()
        self.themes = cache.load_themes(self.settings.cache)
        self.remembered = cache.load_programs(self.settings.cache)
        self.kept: dict[str, tuple[Program, ...]] = {}
        self.compile_cost = 0
        self.suits: Mapping[str, Any] = {}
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
                raise UsageError(f"the worker {death} while loading {', '.join(self.settings.specs)}") from None
            while True:
                compiler = on_error.enter_context(self.worker(plan.backend))
                try:
                    if plan.backend != "eager":
                        self.compile_cost, self.suits = compiler.call("prepare", plan.backend, plan.devices[0])
                    break
                except Unavailable as reason:
                    if (
                        self.settings.backend
                        or plan.backend != "emulated-gpu"
                        or plan.targets == (TargetName((), KERNEL),)
                    ):
                        raise
                    self.progress.notes.append(f"Inductor's C++ stands in for the emulated GPU: {reason}")
                    compiler.close()
                    plan = replace(plan, backend="inductor")
            self.plan = self.progress.plan = plan
            self.progress.notes += plan.notes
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

    def count(self, target: TargetName, tally: Tally) -> None:
        with self._lock:
            self.progress.tallies[target] += tally

    def learn(self, target: TargetName, result: SearchResult) -> None:
        with self._lock:
            self.themes[str(target)] = result.themes
            if result.kept:
                self.kept[str(target)] = result.kept
            for file, lines in (result.unreached or {}).items():
                self.progress.unreached[target][file] = self.progress.unreached[target].get(file, lines) & lines
