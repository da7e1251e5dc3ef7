"""The faults that a run has met, and which of them count against it."""

from __future__ import annotations

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.trial.identity import Signature


def is_excused(kind: str, blame: str, pass_is_target: bool, fail_on: Collection[str]) -> bool:
    """Whether a failure is listed without failing anything."""
    if kind == "signed-zero" and "signed-zero" not in fail_on:
        return True
    return blame == "compiler" and pass_is_target and "compiler" not in fail_on


@dataclass(eq=False)
class Finding:
    saved: SavedCase
    path: Path
    new: bool
    hits: int = 0
    found_after: float = 0.0
    fails_run: bool = False
    # Time ran out while it was shrinking.
    cut_short: bool = False


@dataclass
class Bucket:
    """Unshrunk failures that look alike."""

    seen: int = 0
    examined: int = 0
    examine_at: int = 1
    # What the last one examined turned out to be.
    finding: Finding | None = None


@dataclass
class Ledger:
    """Shared by a run's threads, which hold `lock` to change it."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    # In the order met. A saved case joins when the run first hits it.
    met: list[Finding] = field(default_factory=list)
    by_signature: dict[Signature, Finding] = field(default_factory=dict)
    buckets: dict[Signature, Bucket] = field(default_factory=dict)
    # Failures that the real pipeline, or a fresh process, did not repeat.
    unconfirmed: int = 0
    # Failures that the budget ended on before they could be confirmed.
    unexamined: int = 0

    def known(self) -> frozenset[Signature]:
        with self.lock:
            return frozenset(self.by_signature)

    def match(self, signatures: Collection[Signature]) -> Finding | None:
        with self.lock:
            matches = [found for old, found in self.by_signature.items() if any(map(old.matches, signatures))]
        # Of two saved cases of one fault, the one that someone has acknowledged speaks for it.
        return min(matches, key=lambda found: found.saved.status not in ("known", "ignored"), default=None)

    def hits(self) -> int:
        return sum(finding.hits for finding in self.met)

    def failing(self) -> int:
        return sum(finding.fails_run for finding in self.met)
