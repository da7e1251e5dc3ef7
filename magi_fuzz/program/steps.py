"""A step is one call of an op. Its arguments may hold further steps, as blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.semantics import DRAWS, FACTORIES
from magi_fuzz.program.training.library import PREFIX
from magi_fuzz.program.training.wrappers import WRAPPERS

MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last")
# Read, and not called.
ATTRIBUTES = frozenset(f"Tensor.{name}" for name in ("shape", "T", "mT", "H", "mH", "data", "real", "imag"))
# Of Python numbers.
BUILT_INS = frozenset(f"builtins.{name}" for name in ("abs", "float", "int", "max", "min", "round"))
COND, WHILE_LOOP = "torch.cond", "torch.while_loop"
_WITH_BLOCKS = frozenset({COND, WHILE_LOOP, *WRAPPERS})
# They change a tensor's shape or strides in place.
RESTRUCTURING = frozenset({"unsqueeze_", "squeeze_", "t_", "transpose_", "resize_", "resize_as_", "as_strided_"})


@dataclass(frozen=True, slots=True)
class Ref:
    """An input, or the result of an earlier step."""

    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    """A dtype or a memory format, by its name in `torch`."""

    name: str

    @staticmethod
    def names() -> tuple[str, ...]:
        return (*DTYPES, *MEMORY_FORMATS)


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
        return [argument for argument in self.args if type(argument) is Block] if self.op in _WITH_BLOCKS else []

    @property
    def is_wrapper(self) -> bool:
        return self.op in WRAPPERS

    @property
    def is_from_library(self) -> bool:
        """Whether it is a custom op that the printed program defines for itself."""
        return self.op.startswith(PREFIX)

    @property
    def is_internal(self) -> bool:
        """Whether it is one of torch's kernels that trust their arguments, going by its name."""
        is_private = self.name.startswith(("_", "native_")) or self.name.endswith("_backward")
        return is_private and not (self.is_custom or self.name.startswith(("__", "_foreach_", "_assert", "_to_copy")))

    @property
    def draws(self) -> bool:
        """Whether it may draw random numbers, going by its name and keywords."""
        if "dropout" in (name := self.name.strip("_")):
            return self.kwargs.get("training") is not False and not self.is_custom and "backward" not in name
        return (name in DRAWS and not self.is_custom) or bool(self.kwargs.get("dropout_p"))

    @property
    def augments(self) -> bool:
        """Whether this is `x += y` or the like."""
        return self.op.startswith("operator.i") and self.op != "operator.invert"

    @property
    def is_custom(self) -> bool:
        """Whether the op is one from `torch.library`."""
        return self.op.startswith("torch.ops.") and not self.op.startswith("torch.ops.aten.")

    @property
    def is_layer(self) -> bool:
        return self.op.startswith("nn.")

    @property
    def is_factory(self) -> bool:
        """In any spelling, `torch.ops.aten.full.default` included."""
        return self.name in FACTORIES and self.op.startswith("torch.") and not self.is_custom

    @property
    def mutates(self) -> bool:
        """By its spelling, so that it prints alike with and without torch. `ops.writes` asks the op's schema."""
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

    def substituted(self, values: Mapping[str, Any]) -> Step:
        """With these in place of the names that it reads."""
        return self.map_leaves(lambda leaf: values.get(leaf.name, leaf) if type(leaf) is Ref else leaf)

    def map_blocks(self, change: Callable[[Block], Block]) -> Step:
        return replace(self, args=tuple(change(each) if type(each) is Block else each for each in self.args))


@dataclass(frozen=True, slots=True)
class Block:
    """A nested function, such as a branch or a loop's body. It may read whatever is defined before it."""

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

    def without_dead_steps(self) -> Block:
        return replace(self, steps=live_steps(self.steps, self.outputs))

    def returning(self, outputs: Sequence[str]) -> Block:
        return replace(self, result=outputs[0] if isinstance(self.result, str) else tuple(outputs))


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        for block in step.blocks:
            yield from walk(block.steps)
        yield step


def live_steps(steps: Sequence[Step], outputs: Sequence[str]) -> tuple[Step, ...]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if step.result is None or step.mutates or needed.intersection(step.defines):
            kept.append(step)
            needed.update(step.reads)
    return tuple(reversed(kept))


def placed_on(device: str, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """With constructors making their tensors on `device`."""

    def placed(step: Step) -> Step:
        if step.is_factory:
            return replace(step, kwargs={**step.kwargs, "device": device})
        if not step.blocks:
            return step.map_leaves(lambda leaf: device if leaf == "cpu" else leaf)
        if "device_type" in step.kwargs:
            step = replace(step, kwargs={**step.kwargs, "device_type": device.partition(":")[0]})
        return step.map_blocks(lambda block: replace(block, steps=placed_on(device, block.steps)))

    return steps if device == "cpu" else tuple(map(placed, steps))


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
