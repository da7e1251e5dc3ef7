"""A program: an immutable list of steps over typed inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Scalar = bool | int | float

# Simplest first: the shrinker moves towards the front.
DTYPES = ("float32", "int64", "float64", "float16", "bfloat16", "int32", "int16", "int8", "uint8", "bool")
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last")

# The ops that take no tensor to learn their device from.
_FACTORY_NAMES = frozenset(
    """zeros ones empty empty_strided empty_permuted full arange range eye linspace logspace tensor as_tensor
    scalar_tensor rand randn randint randperm tril_indices triu_indices fftfreq rfftfreq fft_fftfreq fft_rfftfreq
    bartlett_window blackman_window hamming_window hann_window kaiser_window""".split()  # noqa: SIM905
)
# Read, and not called.
ATTRIBUTES = frozenset(f"Tensor.{name}" for name in ("shape", "T", "mT", "data"))
# Of Python numbers.
BUILT_INS = frozenset(f"builtins.{name}" for name in ("abs", "float", "int", "max", "min", "round"))
COND, WHILE_LOOP = "torch.cond", "torch.while_loop"
# They change a tensor's shape or strides in place.
RESTRUCTURING = frozenset({"unsqueeze_", "squeeze_", "t_", "transpose_"})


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
    """One call. An argument is a Ref, a Constant, a Block, a Python literal, or a list, tuple or slice of those."""

    op: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # A tuple of names unpacks the result; None discards it.
    result: str | tuple[str, ...] | None = None
    _reads: tuple[str, ...] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def name(self) -> str:
        """The op without its spelling: `add` for `torch.add`, `Tensor.add` and `operator.add`."""
        return self.op.split(".")[3] if self.op.startswith("torch.ops.") else self.op.rpartition(".")[2]

    @property
    def defines(self) -> tuple[str, ...]:
        return (self.result,) if isinstance(self.result, str) else self.result or ()

    @property
    def reads(self) -> list[str]:
        """With what its blocks read from outside themselves."""
        if (names := self._reads) is None:
            own = (leaf.name for leaf in self.leaves() if isinstance(leaf, Ref))
            names = (*own, *(name for block in self.blocks for name in block.captures))
            object.__setattr__(self, "_reads", names)
        return list(names)

    @property
    def blocks(self) -> list[Block]:
        return [argument for argument in self.args if type(argument) is Block] if self.op in (COND, WHILE_LOOP) else []

    @property
    def augments(self) -> bool:
        """Whether this is `x += y` or the like."""
        return self.op.startswith("operator.i") and self.op != "operator.invert"

    @property
    def is_custom(self) -> bool:
        """Whether the op is one from `torch.library`."""
        return self.op.startswith("torch.ops.") and not self.op.startswith("torch.ops.aten.")

    @property
    def is_factory(self) -> bool:
        """In any spelling, `torch.ops.aten.full.default` included."""
        return self.name in _FACTORY_NAMES and self.op.startswith("torch.") and not self.is_custom

    @property
    def mutates(self) -> bool:
        if self.op.startswith("operator."):
            return self.augments or self.op == "operator.setitem"
        in_place = self.name.endswith("_") or "out" in self.kwargs or bool(self.kwargs.get("inplace"))
        return in_place or (self.result is None and self.is_custom)

    @property
    def destination(self) -> str:
        """What a step that mutates writes to."""
        return out.name if isinstance(out := self.kwargs.get("out"), Ref) else self.reads[0]

    def leaves(self) -> Iterator[Any]:
        return leaves((self.args, tuple(self.kwargs.values())))

    def map_leaves(self, change: Callable[[Any], Any]) -> Step:
        kwargs = {key: map_leaves(value, change) for key, value in self.kwargs.items()}
        return Step(self.op, map_leaves(self.args, change), kwargs, self.result)

    def map_blocks(self, change: Callable[[Block], Block]) -> Step:
        return (
            replace(self, args=tuple(change(a) if type(a) is Block else a for a in self.args)) if self.blocks else self
        )


@dataclass(frozen=True, slots=True)
class Block:
    """A nested function: a branch, or a loop's test or body. It may read whatever is defined before it."""

    parameters: tuple[str, ...]
    steps: tuple[Step, ...]
    # One name returns a value, and a tuple of names a tuple.
    result: str | tuple[str, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.result,) if isinstance(self.result, str) else self.result

    @property
    def captures(self) -> list[str]:
        own = {*self.parameters, *(name for step in self.steps for name in step.defines)}
        read = [name for step in self.steps for name in step.reads] + list(self.outputs)
        return [name for name in dict.fromkeys(read) if name not in own]

    def returning(self, outputs: Sequence[str]) -> Block:
        return replace(self, result=outputs[0] if isinstance(self.result, str) else tuple(outputs))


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
    # Whether it is compiled with symbolic sizes.
    dynamic: bool = False

    @property
    def all_steps(self) -> list[Step]:
        """With those in blocks."""
        return list(walk(self.steps))

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.calls[0])

    @property
    def tensor_inputs(self) -> list[TensorInput]:
        return [value for call in self.calls for value in call.values() if isinstance(value, TensorInput)]

    @property
    def mutates(self) -> bool:
        return any(step.mutates for step in walk(self.steps))

    @property
    def has_gradients(self) -> bool:
        return any(spec.requires_grad for spec in self.tensor_inputs)

    @property
    def has_custom_ops(self) -> bool:
        return any(step.is_custom for step in walk(self.steps))

    def without_dead_steps(self) -> Program:
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if step.result is None or step.mutates or needed.intersection(step.defines):
                kept.append(step)
                needed.update(step.reads)
        return replace(self, steps=tuple(reversed(kept)))

    def with_literals(self, swaps: Mapping[Any, Any]) -> Program:
        """With these integers and Constants exchanged in every step."""

        def swapped(leaf: Any) -> Any:
            return swaps.get(leaf, leaf) if type(leaf) in (int, Constant) else leaf

        return replace(self, steps=tuple(step.map_leaves(swapped) for step in self.steps))

    def without_gradients(self) -> Program:
        def plain(spec: Input) -> Input:
            return replace(spec, requires_grad=False) if isinstance(spec, TensorInput) else spec

        return replace(self, calls=tuple({name: plain(spec) for name, spec in call.items()} for call in self.calls))

    def on(self, device: str) -> Program:
        """This program with its constructors making their tensors on `device`."""
        if device == "cpu":
            return self

        def placed(step: Step) -> Step:
            if step.is_factory:
                return replace(step, kwargs={**step.kwargs, "device": device})
            if not step.blocks:
                return step.map_leaves(lambda leaf: device if leaf == "cpu" else leaf)
            return step.map_blocks(lambda block: replace(block, steps=tuple(map(placed, block.steps))))

        return replace(self, steps=tuple(map(placed, self.steps)))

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


@dataclass(frozen=True, slots=True)
class ProgramFile:
    """A user's program file, run as it is written. `path` is relative to their project."""

    path: str


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        for block in step.blocks:
            yield from walk(block.steps)
        yield step


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def dense_strides(shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, ...]:
    """For dimensions that lie in memory in this order, the outermost first."""
    dense = row_major(tuple(shape[dim] for dim in order))
    return tuple(dense[order.index(dim)] for dim in range(len(shape)))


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
    if kind is Block:
        steps = tuple(step.map_leaves(change) for step in argument.steps)
        outputs = [getattr(change(Ref(name)), "name", name) for name in argument.outputs]
        return replace(argument, steps=steps).returning(outputs)
    return change(argument)
