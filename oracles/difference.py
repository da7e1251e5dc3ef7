"""What an oracle reports."""

from __future__ import annotations

from dataclasses import dataclass

KINDS = (
    "value",
    "dtype",
    "shape",
    "type",
    "stride",
    "alias",
    "mutation",
    "gradient",
    "signed-zero",
    "invalid-graph",
    "stale-meta",
    "guard",
    "crash",
    "hang",
    "unstable",
)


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


class Undecided(Exception):
    """The two sides cannot be compared. This is neither a pass nor a fault."""
