"""What a pass may take for granted. A program that breaks an assumption is outside its contract.

This module does not import torch; `checks` does.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from magi_fuzz.fields import plain_name

FINITE, MODERATE, NONEMPTY, NO_0D = "finite-values", "moderate-values", "nonempty", "no-0d"
CONTIGUOUS, DISTINCT, NO_WRITES, ONE_DTYPE = "contiguous-inputs", "distinct-inputs", "no-input-writes", "one-dtype"
STATIC, NO_GRADIENTS, EXAMPLE_RANKS = "static-sizes", "no-gradients", "example-ranks"
EVAL_MODE = "eval-mode"

# name: what no program may then have
ASSUMPTIONS = {
    FINITE: "NaN or an infinity",
    MODERATE: "values near their dtype's limits",
    NONEMPTY: "a tensor with no elements",
    NO_0D: "a tensor with no dimensions",
    CONTIGUOUS: "an input that is not contiguous",
    DISTINCT: "inputs that share storage",
    NO_WRITES: "a write to an input",
    ONE_DTYPE: "an op whose tensor operands differ in dtype",
    STATIC: "symbolic sizes",
    NO_GRADIENTS: "a backward pass",
    EXAMPLE_RANKS: "a custom op called with other ranks than in the examples",
    EVAL_MODE: "a layer in training mode",
}

# A custom op's name, and the rank of each tensor that one call gives it.
CallRanks = frozenset[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True)
class Scope:
    """What a run adds to the contract that its targets declare."""

    assumed: frozenset[str] = frozenset()
    waived: frozenset[str] = frozenset()
    example_ranks: CallRanks = frozenset()


def names_in(texts: Iterable[str]) -> list[str]:
    """Each text may hold several, with commas between them."""
    return [plain_name(name) for text in texts for name in text.split(",") if name.strip()]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(set(names).__contains__, ASSUMPTIONS))


def outside_the_contract(broken: Iterable[str]) -> str:
    name = in_order(broken)[0]
    return f"it is outside the contract, since it has {ASSUMPTIONS[name]}, and {name} is assumed"
