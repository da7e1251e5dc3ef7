"""Small changes around a pattern that make rewriting it wrong, or nearly so."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import consume, write


def restructure(builder: Builder, x: Value | None = None) -> None:
    """a.unsqueeze_(0), which changes the shape under every name that the tensor has."""
    x = x or builder.existing(lambda value: not value.is_input)
    if x is None or x.rank > 3:
        raise Rejected
    if x.rank > 1 and builder.choices.chance(0.4):
        builder.emit("Tensor.transpose_", (x, 0, -1))
    else:
        builder.emit("Tensor.unsqueeze_", (x, builder.choices.pick((0, -1))))


def _return(builder: Builder, x: Value) -> None:
    x.returned = True


def _use_again(builder: Builder, x: Value) -> None:
    consume(builder, x, ("arithmetic", "view", "reduction", "unary"))


def _overwrite(builder: Builder, x: Value) -> None:
    if builder.choices.chance(0.5):
        write(builder, x)
    else:
        builder.emit("Tensor.add_", (x, True if x.dtype == "bool" else 1))


def near_miss(builder: Builder, values: Sequence[Value], probability: float) -> None:
    """Perhaps returns one of the values, gives it another user, writes to it or restructures it."""
    if builder.choices.chance(probability):
        change = builder.choices.pick((_return, _use_again, _overwrite, _overwrite, restructure))
        with contextlib.suppress(Rejected):
            change(builder, builder.choices.pick(values))
        builder.focus = None
