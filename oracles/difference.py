"""What an oracle reports."""

from __future__ import annotations

from dataclasses import dataclass

from magi_fuzz.oracles.kinds import KINDS


@dataclass(frozen=True)
class Place:
    """One observed thing: `part` is `output`, `gradient`, or an `input` or its `storage` after the call."""

    part: str
    index: int

    @property
    def code(self) -> str:
        """How a script reads it."""
        special = {"storage": "whole_storage(inputs[{0}])", "gradient": "or_zeros(gradients[{0}], inputs[{0}])"}
        return special.get(self.part, self.part + "s[{0}]").format(self.index)


@dataclass(frozen=True)
class Difference:
    kind: str
    title: str
    expected: str = ""
    actual: str = ""
    place: Place | None = None
    # If it is not the value at `place` that differs, a script's code for the number or truth value that does.
    fact: str = ""
    # If values differ, how far rounding can move them; with `element`, the value there alone.
    tolerance: float | None = None
    element: tuple[int, ...] = ()
    # Whether values differ so little that a reader might take it for rounding.
    is_slight: bool = False
    # Tells failures of one kind apart, and holds nothing that changes as the program shrinks.
    cause: str = ""
    # For a `guard` fault, the kind that the wrong call shows.
    symptom: str = ""
    # Whether it is between a custom op's kernel and its reference. `cause` is then the op.
    in_kernel: bool = False
    # Whether it lies in the compiler's own random numbers, and so shows only over several seeds.
    in_stream: bool = False
    # With several ranks, the one that shows it.
    rank: int | None = None

    @property
    def is_excused(self) -> bool:
        return KINDS[self.kind].is_excused


class Undecided(Exception):
    """The two sides cannot be compared. This is neither a pass nor a fault."""
