"""Counts of verdicts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields

from magi_fuzz.trial.verdict import Outcome, Verdict

UNCONFIRMED = "a failure that was not confirmed"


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

    @property
    def fired_share(self) -> str:
        return f"{self.fired / max(self.cases, 1):.0%} fired"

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
    def of(cls, verdict: Verdict) -> Tally:
        (tally := cls()).count_case(verdict)
        return tally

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
