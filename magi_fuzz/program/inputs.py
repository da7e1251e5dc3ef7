"""The arguments of one call of a program, with their values and layouts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

Scalar = bool | int | float
# Above this many elements, explicit values would drown a case file.
EXPLICIT_LIMIT = 256
# Of these, a program writes only to buffers. A constant is a plain attribute.
PARAMETER, BUFFER, CONSTANT = ROLES = ("parameter", "buffer", "constant")


@dataclass(frozen=True, slots=True)
class Fill:
    """`count` pseudo-random multiples of `1 / divisor`, with numerators from `low` to `high` inclusive."""

    count: int
    seed: int
    low: int
    high: int
    divisor: int = 1


@dataclass(frozen=True, slots=True)
class Shared:
    """The storage of an earlier input."""

    name: str


@dataclass(frozen=True, slots=True)
class TensorInput:
    """A view of a flat storage, by default the row-major one."""

    dtype: str
    shape: tuple[int, ...]
    # The elements are of the Python type that its dtype names.
    data: tuple[Any, ...] | Fill | Shared
    strides: tuple[int, ...] | None = None
    offset: int = 0
    requires_grad: bool = False
    # One of ROLES if the program's module holds it, and no caller gives it. It is then compact, and alike in each call.
    role: str = ""
    # Its name in the module, unless a layer holds it.
    attribute: str = ""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> int:
        """How many elements this input brings itself."""
        if isinstance(self.data, Shared):
            return 0
        return self.data.count if isinstance(self.data, Fill) else len(self.data)

    @property
    def is_compact(self) -> bool:
        """Whether the data is the tensor's own elements in row-major order."""
        own = not isinstance(self.data, Shared)
        return own and self.strides is None and self.offset == 0 and self.stored == self.numel

    @property
    def effective_strides(self) -> tuple[int, ...]:
        return row_major(self.shape) if self.strides is None else self.strides

    @property
    def reach(self) -> int:
        """How many elements its storage must hold."""
        steps = zip(self.shape, self.effective_strides, strict=True)
        return self.offset + (1 + sum((size - 1) * stride for size, stride in steps) if self.numel else 0)


Input = TensorInput | Scalar
Call = Mapping[str, Input]


def state_of(call: Call) -> dict[str, TensorInput]:
    return {name: spec for name, spec in call.items() if isinstance(spec, TensorInput) and spec.role}


def with_roles_of(old: Call, new: Call) -> Call:
    """`new` has other values for some of the inputs of `old`."""
    kept = {name: (spec, new[name]) for name, spec in state_of(old).items() if name in new}
    return {
        **new,
        **{
            name: replace(spec, role=was.role, attribute=was.attribute)
            for name, (was, spec) in kept.items()
            if isinstance(spec, TensorInput)
        },
    }


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def dense_strides(shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, ...]:
    """For dimensions that lie in memory in this order, the outermost first."""
    dense = row_major(tuple(shape[dim] for dim in order))
    return tuple(dense[order.index(dim)] for dim in range(len(shape)))
