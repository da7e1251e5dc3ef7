"""What the parent and its workers send each other."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from magi_fuzz.errors import InternalError
from magi_fuzz.program.data import Program
from magi_fuzz.trial.identity import Signature
from magi_fuzz.trial.verdict import KERNEL, Case, Outcome, Suspect, TargetName, Verdict

UNCONFIRMED = "a failure that was not confirmed"
# theme: (cases tried, cases that fired)
ThemeRecord = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Plan:
    targets: tuple[TargetName, ...]
    backend: str
    devices: tuple[str, ...]
    versions: Mapping[str, str]
    random_orders: bool = False
    notes: tuple[str, ...] = ()
    # Whether a pass has sets in its code, and so may well depend on the order of hashes.
    has_sets: bool = False

    def shuffles(self, target: TargetName) -> bool:
        """Whether each case gets this target's passes in an order of its own."""
        return self.random_orders and len(target.passes) > 1

    @property
    def builds_cpp(self) -> bool:
        return self.backend == "inductor" and self.devices == ("cpu",)

    def backend_for(self, target: TargetName) -> str:
        """A kernel goes to the Triton beneath the run's backend, or stays in the pass lane if there is none."""
        if target.stage != KERNEL or self.backend in ("emulated-gpu", "triton"):
            return self.backend
        return "triton" if self.backend == "inductor" and self.devices != ("cpu",) else "eager"


@dataclass
class Tally:
    """A case is decided, undecided, refused, invalid or unbuilt, or else the pass left it as it was."""

    cases: int = 0
    fired: int = 0
    compiled: int = 0
    decided: int = 0
    undecided: int = 0
    refused: int = 0
    invalid: int = 0
    unbuilt: int = 0
    # Of the compiles of cases that the pass lane had cleared, those that left no result.
    compiles_crashed: int = 0
    # Why cases were undecided, refused or invalid.
    reasons: Counter[str] = field(default_factory=Counter)
    # The global state of torch that the passes changed.
    disturbed: Counter[str] = field(default_factory=Counter)

    @property
    def unjudged(self) -> int:
        return self.undecided + self.refused + self.invalid

    @property
    def is_idle(self) -> bool:
        """Whether the pass never fired, though most of its cases gave it the chance."""
        return not self.fired and 2 * self.unjudged < self.cases

    def count_case(self, verdict: Verdict) -> None:
        self.cases += 1
        self.fired += verdict.fired
        self.compiled += verdict.compiled
        self.disturbed.update(verdict.disturbed)
        self._count_outcome(verdict, 1)

    def _count_outcome(self, verdict: Verdict, step: int) -> None:
        self.decided += step * verdict.is_decided
        self.unbuilt += step * (verdict.outcome is Outcome.UNBUILT)
        if not verdict.is_decided and verdict.outcome not in (Outcome.IDLE, Outcome.UNBUILT):
            name = "undecided" if verdict.outcome is Outcome.FAILED else verdict.outcome.value
            setattr(self, name, getattr(self, name) + step)
            self.reasons[verdict.reason] += step

    @classmethod
    def revision(cls, earlier: Verdict, later: Verdict) -> Tally:
        """To add, when a case that has been counted gets another verdict."""
        change = cls(compiled=later.compiled, compiles_crashed=bool(later.failure and later.failure.is_death))
        change._count_outcome(earlier, -1)
        change._count_outcome(later, 1)
        return change

    @classmethod
    def retraction(cls, reason: str) -> Tally:
        """To add, when a failure that was counted as a verdict turns out to be none."""
        return cls.revision(Verdict(Outcome.FAILED), Verdict(Outcome.UNDECIDED, reason=reason))

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(frozen=True)
class SearchOrder:
    target: TargetName
    device: str
    # A worker goes on with its sequence of cases for as long as this stays the same.
    seed: str
    themes: ThemeRecord
    cases: int
    seconds: float
    timeout: float
    # Stop at the first case that is worth compiling, and return it.
    for_compiler: bool = False
    shuffled: bool = False
    # Options of the generator that suit the compiler.
    suits: Mapping[str, Any] = field(default_factory=dict)
    examples: tuple[str, ...] = ()
    # What was kept before this search began. Only its first order needs it.
    remembered: tuple[Program, ...] = ()
    # What other searches have discovered since the last order.
    offered: tuple[Program, ...] = ()
    # With no pass: the backend under test, and what it made of the last order's cases.
    backend: str = "eager"
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True)
class Source:
    """A file of a pass."""

    sha256: str
    # Those that a case could reach.
    lines: frozenset[int]


@dataclass(frozen=True)
class SearchResult:
    tally: Tally
    themes: ThemeRecord
    suspect: Suspect | None = None
    # With the verdict that it was counted under.
    to_compile: tuple[Case, Verdict] | None = None
    # Given when they have changed: the lines of each file that no case has reached, and the programs worth keeping.
    unreached: Mapping[str, frozenset[int]] | None = None
    kept: tuple[Program, ...] = ()
    # In a search's first result.
    sources: Mapping[str, Source] = field(default_factory=dict)
    # Programs that reached something new, for other searches to try.
    discovered: tuple[Program, ...] = ()
    # Each cost one case.
    errors: tuple[InternalError, ...] = ()
    # The functions of libraries to which the pass hands its graph.
    delegates: frozenset[str] = frozenset()
    # With no pass, a search only makes the cases.
    to_screen: tuple[Case, ...] = ()


@dataclass(frozen=True)
class ReduceOrder:
    suspect: Suspect
    known: frozenset[Signature]
    seconds: float
    timeout: float
    # Programs that killed an earlier worker.
    avoid: frozenset[str] = frozenset()

    @cached_property
    def deadline(self) -> float:
        """On the clock of the machine that first asks."""
        return time.monotonic() + self.seconds


@dataclass(frozen=True)
class Pending:
    """A job is still running. One that searches tells a failure at once, and one that shrinks its smallest so far."""

    best: Suspect | None = None


@dataclass(frozen=True)
class Reduced:
    """`suspect` is None if the real pipeline does not show the failure."""

    suspect: Suspect | None
    # All the signatures that the fault was seen under.
    signatures: tuple[Signature, ...] = ()
