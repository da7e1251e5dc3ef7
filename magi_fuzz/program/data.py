"""A program: an immutable list of steps over typed inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Scalar = bool | int | float

# Simplest first: the shrinker moves towards the front.
DTYPES = ("float32", "int64", "float64", "float16", "bfloat16", "int32", "int16", "int8", "uint8", "bool")
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last")

# The ops that take no tensor to learn their device from.
FACTORIES = frozenset(
    f"torch.{name}" for name in ("zeros", "ones", "full", "arange", "eye", "linspace", "tensor", "scalar_tensor")
)


@dataclass(frozen=True, slots=True)
class Ref:
    """An input, or the result of an earlier step."""

    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    """A dtype or a memory format, by its name in `torch`."""

    name: str


@dataclass(frozen=True, slots=True)
class Step:
    """One call. An argument is a Ref, a Constant, a Python literal, or a list, tuple or slice of those."""

    op: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # A tuple of names unpacks the result; None discards it.
    result: str | tuple[str, ...] | None = None

    @property
    def name(self) -> str:
        """The op without its spelling: `add` for `torch.add`, `Tensor.add` and `operator.add`."""
        return self.op.split(".")[3] if self.op.startswith("torch.ops.") else self.op.rpartition(".")[2]

    @property
    def defines(self) -> tuple[str, ...]:
        return (self.result,) if isinstance(self.result, str) else self.result or ()

    @property
    def reads(self) -> list[str]:
        return [leaf.name for leaf in leaves((self.args, tuple(self.kwargs.values()))) if isinstance(leaf, Ref)]

    @property
    def augments(self) -> bool:
        """Whether this is `x += y` or the like."""
        return self.op.startswith("operator.i") and self.op != "operator.invert"

    @property
    def mutates(self) -> bool:
        if self.op.startswith("operator."):
            return self.augments or self.op == "operator.setitem"
        return self.name.endswith("_") or "out" in self.kwargs or bool(self.kwargs.get("inplace"))

    def map_leaves(self, change: Callable[[Any], Any]) -> Step:
        kwargs = {key: map_leaves(value, change) for key, value in self.kwargs.items()}
        return Step(self.op, map_leaves(self.args, change), kwargs, self.result)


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
    data: tuple[Scalar, ...] | Fill | Shared
    strides: tuple[int, ...] | None = None
    offset: int = 0
    requires_grad: bool = False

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
    def is_plain(self) -> bool:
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


@dataclass(frozen=True, slots=True)
class Program:
    """A function, and the arguments of each call made to it. `str()` gives its PyTorch source."""

    calls: tuple[Call, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.calls[0])

    @property
    def tensor_inputs(self) -> list[TensorInput]:
        return [value for call in self.calls for value in call.values() if isinstance(value, TensorInput)]

    @property
    def mutates(self) -> bool:
        return any(step.mutates for step in self.steps)

    def on(self, device: str) -> Program:
        """This program with its constructors making their tensors on `device`."""
        if device == "cpu":
            return self
        steps = (replace(s, kwargs={**s.kwargs, "device": device}) if s.op in FACTORIES else s for s in self.steps)
        return replace(self, steps=tuple(steps))

    def function(self, device: str = "cpu") -> Callable[..., Any]:
        """The program as a Python function, ready for `torch.compile`."""
        from magi_fuzz.program.interpreter import as_function

        return as_function(self.on(device))

    def example_inputs(self, device: str = "cpu") -> tuple[Any, ...]:
        """Fresh arguments for the last call."""
        from magi_fuzz.program.tensors import materialise

        return tuple(materialise(self.calls[-1], device))

    def __str__(self) -> str:
        from magi_fuzz.program.printer import program_source

        return program_source(self)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from leaves(item)
    elif isinstance(argument, slice):
        yield from (argument.start, argument.stop, argument.step)
    else:
        yield argument


def map_leaves(argument: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(argument)
    if kind is tuple or kind is list:
        return kind([map_leaves(item, change) for item in argument])
    if kind is slice:
        return slice(change(argument.start), change(argument.stop), change(argument.step))
    return change(argument)
