"""What the reducer is asked for and what it answers. Plain data, which crosses between processes."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import cached_property

from magi_fuzz.reduce.identity import Signature, signature
from magi_fuzz.trial.verdict import Explanation, Suspect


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
class Reduced:
    """`suspect` is None if the real pipeline does not show the failure."""

    suspect: Suspect | None
    # All the signatures that the fault was seen under.
    signatures: tuple[Signature, ...] = ()
    # It is one of the order's known faults, and so has been shrunk only far enough to tell.
    is_known: bool = False
    # It fails again and again on a direct graph that only imitates the real one, and never on that.
    is_imitation: bool = False

    def explained(self, explanation: Explanation | None) -> Reduced:
        if self.suspect is None or explanation is None:
            return self
        suspect = self.suspect.explained(explanation)
        own = signature(suspect)
        return Reduced(suspect, (own, *(replace(each, factors=own.factors) for each in self.signatures)))
