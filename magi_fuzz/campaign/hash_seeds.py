"""Tries a pass under more hash seeds than a run has workers. Each seed costs an import of torch."""

from __future__ import annotations

import contextlib
import random
import threading

from magi_fuzz.workers.worker import Worker

# A pass with sets in its code gets this many seeds early. The gap is in seconds, or in cases if the run counts those.
_EARLY_SEEDS = 6
_EARLY_GAP = {"seconds": 2.0, "cases": 40.0}
_LATER_GAP = {"seconds": 40.0, "cases": 4000.0}
_LONGEST_GAP = {"seconds": 300.0, "cases": 30_000.0}


def hash_seed_for(run_seed: int, number: int) -> int:
    return random.Random(f"{run_seed}/{number}").randrange(100, 10_000)


class HashSeedWorker:
    """A worker under another hash seed, which starts in the background."""

    def __init__(self, like: Worker, run_seed: int, number: int) -> None:
        self.worker = like.another(hash_seed=hash_seed_for(run_seed, number))
        self._starting = threading.Thread(target=self._start, daemon=True)
        self._starting.start()

    def _start(self) -> None:
        with contextlib.suppress(Exception):  # its next call meets the same error
            self.worker.jobs().devices("cpu")

    @property
    def is_ready(self) -> bool:
        return not self._starting.is_alive()

    def ready(self) -> Worker:
        self._starting.join()
        return self.worker


class HashSeedSchedule:
    """`unit` is what the run is measured in."""

    def __init__(self, like: Worker, run_seed: int, has_sets: bool, unit: str) -> None:
        self._like, self._run_seed, self._unit = like, run_seed, unit
        self._early, self._count = _EARLY_SEEDS if has_sets else 0, 0
        self._waiting: HashSeedWorker | None = None
        self.ended(0, 0)

    def ended(self, start: float, now: float) -> None:
        later = min(max(_LATER_GAP[self._unit], now / 2), _LONGEST_GAP[self._unit])
        early = _EARLY_GAP[self._unit] if self._unit == "seconds" else max(_EARLY_GAP[self._unit], now)
        self._due = now + max(early if self._count < self._early else later, 2 * (now - start))

    def next(self, now: float) -> Worker | None:
        """A counted run waits for it, so that its cases do not depend on the clock."""
        if now >= self._due and self._waiting is None:
            self._count += 1
            self._waiting = HashSeedWorker(self._like, self._run_seed, self._count)
        if self._waiting is None or not (self._unit == "cases" or self._waiting.is_ready):
            return None
        other, self._waiting = self._waiting, None
        return other.ready()
