"""What an oracle reports."""

from __future__ import annotations

from dataclasses import dataclass

from magi_fuzz.oracles.kinds import KINDS


@dataclass(frozen=True)
class Place:
    """One observed thing: `part` is `output`, `gradient`, or an `input` or its `storage` after the call."""

    part: str
    index: int


@dataclass(frozen=True)
class Difference:
    kind: str
    title: str
    expected: str = ""
    actual: str = ""
    place: Place | None = None
    # How far rounding can move the values at `place`; with `element`, the value there alone.
    tolerance: float = 0.0
    element: tuple[int, ...] | None = None
    # Tells failures of one kind apart, and holds nothing that changes as the program shrinks.
    cause: str = ""
    # For a `guard` fault, the kind that the wrong call shows.
    symptom: str = ""

    @property
    def is_excused(self) -> bool:
        return KINDS[self.kind].is_excused


class Undecided(Exception):
    """The two sides cannot be compared. This is neither a pass nor a fault."""
