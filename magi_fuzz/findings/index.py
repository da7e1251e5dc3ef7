"""The faults that a run has met, and which of them count against it."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.errors import InternalError
from magi_fuzz.oracles.kinds import KINDS, family
from magi_fuzz.reduce.identity import Signature, signature
from magi_fuzz.trial.verdict import Failure, Phase, Suspect, TargetName


def is_excused(kind: str, blame: str, pass_is_target: bool, fail_on: Collection[str]) -> bool:
    """Whether a failure is listed without failing anything."""
    if KINDS[kind].is_excused and kind not in fail_on:
        return True
    return blame == "compiler" and pass_is_target and "compiler" not in fail_on


def _manner(title: str) -> str:
    """How a crash came about. A case keeps only its title."""
    found = re.search(r"raises \w+|dies of \w+|ends the process|of memory|breaks the GPU|does not build", title)
    return found[0] if found else ""


def is_own_failure(saved: SavedCase, failure: Failure) -> bool:
    """Whether the case still fails as it did when it was saved."""
    if (family(saved.kind), saved.blame) != (family(failure.kind), failure.blame):
        return False
    return _manner(saved.title) in ("", _manner(failure.difference.title))


@dataclass(eq=False)
class Finding:
    saved: SavedCase
    path: Path
    new: bool
    hits: int = 0
    found_after: float = 0.0
    fails_run: bool = False
    # Its shrinking is still going on, or was stopped.
    cut_short: bool = False
    # The disk refused it.
    unsaved: bool = False
    # What its script exited with before it was saved, if it was run.
    script_exit_code: int | None = None
    # How it fails under today's code, with its explanation once it has one.
    suspect: Suspect | None = None


@dataclass
class Flaky:
    """A failure that a second try, the real pipeline or a fresh process did not repeat."""

    target: TargetName
    kind: str
    title: str
    count: int = 0


@dataclass
class Bucket:
    """Unshrunk failures that look alike."""

    seen: int = 0
    examined: int = 0
    examine_at: int = 1
    # What the last one examined turned out to be.
    finding: Finding | None = None


@dataclass
class FindingIndex:
    """Shared by a run's threads, which hold `lock` to change it."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    # In the order met. A saved case joins when the run first hits it.
    met: list[Finding] = field(default_factory=list)
    by_signature: dict[Signature, Finding] = field(default_factory=dict)
    buckets: dict[Signature, Bucket] = field(default_factory=dict)
    # Those of `met` that are saved and still shrinking, with the signatures that they have so far.
    drafts: dict[Finding, Signature] = field(default_factory=dict)
    # Whoever is about to save a finding and then explain it. A run that has found enough waits for them.
    explaining: set[object] = field(default_factory=set)
    flaky: dict[tuple[TargetName, str], Flaky] = field(default_factory=dict)
    # The targets whose pass has been proven to hang.
    hanging: set[TargetName] = field(default_factory=set)
    # The failures being looked at that are no finding yet, each under whoever looks. A run may end on them.
    unconfirmed: dict[object, Suspect] = field(default_factory=dict)
    # Faults of magi-fuzz itself, by their last lines, with how often each came.
    errors: dict[str, tuple[InternalError, int]] = field(default_factory=dict)

    def known(self) -> frozenset[Signature]:
        with self.lock:
            return frozenset(self.by_signature)

    def match(self, signatures: Collection[Signature]) -> Finding | None:
        with self.lock:
            matches = [found for old, found in self.by_signature.items() if any(map(old.matches, signatures))]
        # Of two saved cases of one fault, the one that someone has acknowledged speaks for it.
        return min(matches, key=lambda found: found.saved.status not in ("known", "ignored"), default=None)

    def has_related(self, own: Signature) -> bool:
        """Whether only an explanation can tell a failure from the faults that are already here."""
        return any(each.shares_lines(own) or each.looks_like(own) for each in self.known())

    def merge(self, duplicate: Finding, into: Finding) -> None:
        with self.lock:
            self.met.remove(duplicate)
            into.hits += duplicate.hits
            for bucket in self.buckets.values():
                bucket.finding = into if bucket.finding is duplicate else bucket.finding

    def also_known_as(self, finding: Finding, signatures: Collection[Signature]) -> None:
        with self.lock:
            for each in signatures:
                self.by_signature.setdefault(each, finding)

    def register(self, finding: Finding, suspect: Suspect) -> None:
        with self.lock:
            finding.suspect = suspect
            other = self.by_signature.get(signature(suspect))
            if other is None or (other.saved.status in ("new", "fixed") and not other.hits):
                self.by_signature[signature(suspect)] = finding
            if suspect.failure.kind == "hang" and suspect.failure.phase is Phase.PASS:
                self.hanging.add(suspect.case.target)

    def forget(self, finding: Finding) -> None:
        with self.lock:
            self.by_signature = {key: each for key, each in self.by_signature.items() if each is not finding}

    def note_flaky(self, suspect: Suspect) -> None:
        target, kind = suspect.case.target, suspect.failure.kind
        with self.lock:
            self.flaky.setdefault((target, kind), Flaky(target, kind, suspect.failure.difference.title)).count += 1

    def note_error(self, error: InternalError) -> None:
        frames = re.findall(r'File "(.*)", line (\d+)', str(error))
        with self.lock:
            first, count = self.errors.get(key := str(frames[-3:]), (error, 0))
            self.errors[key] = first, count + 1

    def failing(self, drafts: bool = True) -> int:
        return sum(finding.fails_run for finding in self.met if drafts or finding not in self.drafts)
