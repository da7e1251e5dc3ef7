"""Plain data about guards, which crosses between processes."""

from __future__ import annotations

from dataclasses import dataclass, field

from magi_fuzz.search.orders import SearchResult
from magi_fuzz.trial.verdict import Suspect


@dataclass(frozen=True, order=True)
class Guard:
    """One operand of a test in the pass's own code."""

    file: str
    line: int
    column: int
    text: str
    function: str = field(compare=False)
    # The truth values that may let more through. It has one, unless its `if` does work and does not merely leave.
    permits: tuple[bool, ...] = field(compare=False)


@dataclass(frozen=True, order=True)
class Forcing:
    guard: Guard
    value: bool


@dataclass(frozen=True)
class Survey:
    """A turn of the usual search, on the pass as it is."""

    search: SearchResult
    guards: tuple[Guard, ...]
    reached: frozenset[Guard]
    # Those that would have changed what the pass did on some case.
    openings: frozenset[Forcing]


@dataclass(frozen=True)
class Attack:
    """A turn of the search with one guard forced."""

    # Those on which that made a difference, and the pass fired.
    cases_fired: int = 0
    # With the guard forced it fails, through the real pipeline. As it is, the pass leaves it alone or gets it right.
    proof: Suspect | None = None
