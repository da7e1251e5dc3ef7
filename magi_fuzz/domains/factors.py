"""The things about a program that can be varied one at a time, to learn what a fault depends on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Tier(IntEnum):
    """How surely a factor that a fault depends on is the guard that the pass lacks. The surest comes first.

    A lost write also depends on what is written and on its dtype, since some writes change nothing.
    """

    STRUCTURE = 0
    CALL = 1
    SHAPE = 2
    INCIDENTAL = 3


@dataclass(frozen=True)
class Neighbour:
    # The factor's other value, as a sentence gives it.
    value: str
    # Ways to give it that value. The first that is valid is taken.
    programs: Sequence[Any]
    # Whether it could hide almost any fault, as multiplying by zero does.
    may_mask: bool = False


@dataclass(frozen=True)
class Factor:
    # The same whatever the op, such as `alpha`, `dtype` or `second use`.
    name: str
    tier: Tier
    # As in "alpha of sub" and "2". Without a value it is a yes or a no, as in "`a` is also returned".
    subject: str
    value: str
    neighbours: Sequence[Neighbour]
    # Words for several values together.
    classes: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Whether a shrunk program has it only if the fault needs it, even if the pass does not fire without it.
    is_essential: bool = False
    # The kinds of fault about which it says something, if not all.
    kinds: Collection[str] = ()
    # It says something only if the pass rewrote one of these ops, if there are any.
    ops: Collection[str] = ()
    # The name of a factor that it is a special case of, and speaks for.
    refines: str = ""
    # Whether to say so if it makes no difference.
    is_notable: bool = True


@dataclass(frozen=True)
class Valuation:
    """Other values for a program's inputs."""

    name: str
    programs: Sequence[Any]
    # Not zeros, huge numbers or NaN.
    is_ordinary: bool = True
    is_finite: bool = True


def fact(name: str, tier: Tier, statement: str, without: Sequence[Any], **details: Any) -> Factor:
    """`without` holds programs of which the statement is not true."""
    return Factor(name, tier, statement, "", [Neighbour("", without)], **details)
