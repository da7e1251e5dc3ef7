"""What a run has done, while it lasts and after."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from magi_fuzz.backends.registry import backend_named
from magi_fuzz.errors import InternalError, UsageError
from magi_fuzz.findings.index import FindingIndex
from magi_fuzz.findings.proofs import GuardIndex
from magi_fuzz.settings import Settings
from magi_fuzz.targets.reached import Silence, SourceFile
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Suspect, TargetName
from magi_fuzz.workers.messages import Plan

# A timeline's moments are this much further apart each time, so that a night needs few.
_SPACING = 1.15
# A pass may seldom fire at one of its stages. With this many cases there and no verdict, that is no longer chance.
_MANY_UNJUDGED = 10
_MANY_CRASHES = 3


@dataclass(frozen=True)
class Moment:
    seconds: float
    cases: int
    lines_reached: int


@dataclass
class Progress:
    settings: Settings
    started: float = field(default_factory=time.monotonic)
    date: datetime = field(default_factory=lambda: datetime.now(UTC))
    plan: Plan | None = None
    workers: int = 0
    tallies: defaultdict[TargetName, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The files of each target's passes.
    files: defaultdict[TargetName, dict[str, SourceFile]] = field(default_factory=lambda: defaultdict(dict))
    # The functions of libraries to which the passes hand their graphs.
    delegates: set[str] = field(default_factory=set)
    # For each target, by their names, the examples on which it did not fire.
    silences: defaultdict[TargetName, dict[str, Silence]] = field(default_factory=lambda: defaultdict(dict))
    # The failures that the run ended on, and where each is kept for the next.
    unconfirmed: list[tuple[Suspect, Path | None]] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    index: FindingIndex = field(default_factory=FindingIndex)
    guards: GuardIndex = field(default_factory=GuardIndex)
    notes: list[str] = field(default_factory=list)
    # Saved cases that could not be read or replayed.
    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    # What ended the run after fuzzing had begun.
    error: UsageError | InternalError | None = None

    @property
    def total(self) -> Tally:
        return sum(list(self.tallies.values()), Tally())

    @property
    def sources(self) -> dict[str, SourceFile]:
        """A line counts if any target reached it, as where a pass has a branch for each stage."""
        found: dict[str, SourceFile] = {}
        for files in list(self.files.values()):
            found |= {name: file | found.get(name, file) for name, file in list(files.items())}
        return found

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def tick(self, last: bool = False) -> None:
        self.seconds = self.elapsed()
        if last or not self.timeline or self.seconds >= self.timeline[-1].seconds * _SPACING + 0.5:
            reached = sum(len(file.reached) for file in self.sources.values())
            self.timeline.append(Moment(round(self.seconds, 1), self.total.cases, reached))

    def tally_of(self, name: str) -> Tally:
        """At all of its stages."""
        return sum((tally for target, tally in list(self.tallies.items()) if target.name == name), Tally())

    @property
    def untested(self) -> list[TargetName]:
        return [
            target
            for target in (self.plan.targets if self.plan else ())
            if not self.tallies[target].decided
            and (self.tallies[target].unjudged >= _MANY_UNJUDGED or not self.tally_of(target.name).decided)
        ]

    @property
    def compiles_nothing(self) -> bool:
        """While a pass is the target the compiler's crashes are excused, unless it never does anything else."""
        return (total := self.total).compiles_crashed >= max(total.compiled, _MANY_CRASHES)

    def _is_users_fault(self, suspect: Suspect) -> bool:
        in_backend = self.settings.no_pass and backend_named(suspect.in_own_lane().case.backend).is_users
        return in_backend or suspect.failure.blame == "pass"

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.error is not None:
            return 2
        if self.index.failing():
            return 1
        ended_on_failure = any(self._is_users_fault(suspect) for suspect, _ in self.unconfirmed)
        return 3 if self.plan is None or self.untested or ended_on_failure or self.compiles_nothing else 0
