"""A program: an immutable list of steps over typed inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from magi_fuzz.program.inputs import Input, TensorInput, state_of
from magi_fuzz.program.modules.layers import TRAINING
from magi_fuzz.program.modules.source import ModuleSource, is_module, plain_inputs, program_source
from magi_fuzz.program.printer import Printable, function_source
from magi_fuzz.program.steps import Constant, Step, live_steps, placed_on, walk


@dataclass(frozen=True, slots=True)
class Program(Printable):
    """A function or a module, and the arguments of each call made to it. `str()` gives its PyTorch source."""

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
    def state(self) -> dict[str, TensorInput]:
        """The parameters, buffers and constants among its inputs."""
        return state_of(self.calls[0])

    @property
    def is_module(self) -> bool:
        return is_module(self)

    @property
    def is_training(self) -> bool:
        return any(step.is_layer and step.kwargs.get(TRAINING) for step in walk(self.steps))

    @property
    def mutates(self) -> bool:
        return any(step.mutates for step in walk(self.steps))

    @property
    def draws(self) -> bool:
        """Whether it may draw random numbers."""
        return any(step.draws for step in walk(self.steps))

    @property
    def has_gradients(self) -> bool:
        return any(spec.requires_grad for spec in self.tensor_inputs)

    @property
    def has_custom_ops(self) -> bool:
        return any(step.is_custom for step in walk(self.steps))

    def without_dead_steps(self) -> Program:
        return replace(self, steps=live_steps(self.steps, self.outputs))

    def with_literals(self, swaps: Mapping[Any, Any]) -> Program:
        """With these integers and Constants exchanged in every step."""

        def swapped(leaf: Any) -> Any:
            return swaps.get(leaf, leaf) if type(leaf) in (int, Constant) else leaf

        return replace(self, steps=tuple(step.map_leaves(swapped) for step in self.steps))

    def without_gradients(self, only_weights: bool = False) -> Program:
        def plain(spec: Input) -> Input:
            is_meant = isinstance(spec, TensorInput) and (spec.role or not only_weights)
            return replace(spec, requires_grad=False) if is_meant and isinstance(spec, TensorInput) else spec

        return replace(self, calls=tuple({name: plain(spec) for name, spec in call.items()} for call in self.calls))

    def on(self, device: str) -> Program:
        """This program with its constructors making their tensors on `device`."""
        return self if device == "cpu" else replace(self, steps=placed_on(device, self.steps))

    def function(self, device: str = "cpu") -> Callable[..., Any]:
        """The program as a Python function, or with state as a new `nn.Module`, ready for `torch.compile`."""
        from magi_fuzz.program.ops import as_function
        from magi_fuzz.program.tensors import materialise

        if not self.is_module:
            return as_function(function_source(self, device), self.steps)
        return self.module_maker(device)(dict(zip(self.state, materialise(self.state, device), strict=True)))

    def module_maker(self, device: str = "cpu") -> Callable[[Mapping[str, Any]], Callable[..., Any]]:
        """Given the tensors of its state by name, it makes a module that holds them."""
        from magi_fuzz.program.ops import as_function

        return as_function(str(ModuleSource(self, device, given=True)), self.steps)

    def example_inputs(self, device: str = "cpu") -> tuple[Any, ...]:
        """Fresh arguments for the last call."""
        from magi_fuzz.program.tensors import materialise

        return tuple(materialise(plain_inputs(self.calls[-1]), device))

    def __str__(self) -> str:
        return program_source(self)


@dataclass(frozen=True, slots=True)
class ProgramFile:
    """A user's file, run as it is written. `path` is relative to their project."""

    path: str
    # For a script: which of the functions that it compiles.
    function: int | None = None
    # Whether a graph break or a refusal is a fault.
    fullgraph: bool = False
    # How shrinking has changed its inputs: for each size that they have, the size that it is cut to; and what else.
    sizes: tuple[tuple[int, int], ...] = ()
    reductions: tuple[str, ...] = ()

    @property
    def cuts(self) -> dict[int, int]:
        return {old: new for old, new in self.sizes if new != old}
