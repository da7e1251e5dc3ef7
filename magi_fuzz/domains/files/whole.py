"""Runs a program file as it is written. Repro scripts hold a copy of this class, so it needs only torch."""

from __future__ import annotations

import collections.abc
import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch


def leaves_in(value: Any, seen: set[int]) -> list[Any]:
    """The tensors and numbers in containers, dataclasses and other objects."""
    found: list[Any] = []
    for leaf in torch.utils._pytree.tree_leaves(value):
        if isinstance(leaf, torch.Tensor | int | float):
            found.append(leaf)
        elif id(leaf) not in seen and not isinstance(leaf, type | type(torch) | type(copy.copy)):
            seen.add(id(leaf))
            slots = [name for base in type(leaf).mro() for name in getattr(base, "__slots__", ())]
            parts = [getattr(leaf, name, None) for name in sorted({*getattr(leaf, "__dict__", ()), *slots})]
            items = leaf.values() if isinstance(leaf, dict) else leaf if isinstance(leaf, list | tuple) else ()
            # Another object's numbers may be times or addresses.
            kinds = object if hasattr(leaf, "__dataclass_fields__") else torch.Tensor
            found += [each for each in leaves_in([*items, *parts], seen) if isinstance(each, kinds)]
    return found


class WholeProgram:
    """A module's state, and tensors inside other inputs, count as further inputs, so that writes to them are seen."""

    def __init__(self, file: Any, gradients: bool, trains_weights: bool = True, **reduced: Any) -> None:
        """`reduced` may have `cuts`, from old sizes to new ones, `last_call` and `whole_numbers`."""
        self._reduced, self.seed = reduced, 0
        self._file, self._gradients, self.dynamic = file, gradients, bool(getattr(file, "DYNAMIC", False))
        self._program, self._state, self.keywords = file.program, {}, list[str]()
        if isinstance(file.program, torch.nn.Module):
            if not (gradients and trains_weights):
                self._program = copy.deepcopy(file.program).requires_grad_(False)
            self._state = dict([*self._program.named_parameters(), *self._program.named_buffers()])
        self.call_count, last = len(calls := self.calls()), self.arguments(-1)
        inner = range(len(calls[-1]), len(last) - len(self._state))
        self.parameters = (*map(str, range(len(calls[-1]))), *(f"{at} (inside another)" for at in inner), *self._state)
        self.state: Any = range(len(last) - len(self._state), len(last))
        self.has_gradients = any(getattr(argument, "requires_grad", False) for argument in last)

    def calls(self) -> list[Any]:
        torch.manual_seed(0)
        calls = [*getattr(self._file, "earlier_calls", list)(), self._file.example_inputs()]
        calls = [call if isinstance(call, tuple | list) else self.positional(call) for call in calls]
        calls = calls[-1:] if self._reduced.get("last_call") else calls
        return torch.utils._pytree.tree_map_only(torch.Tensor, self.smaller, calls) if self._reduced else calls

    def smaller(self, tensor: torch.Tensor) -> torch.Tensor:
        part = tensor.detach()[tuple(slice(self._reduced.get("cuts", {}).get(size, size)) for size in tensor.shape)]
        rounds = self._reduced.get("whole_numbers") and tensor.is_floating_point()
        if part.shape == tensor.shape and not rounds:
            return tensor
        return (part.round() if rounds else part.clone()).requires_grad_(tensor.requires_grad)

    def positional(self, given: Any) -> Any:
        """A dict whose keys name the program's parameters gives its keywords. Their names are then in `keywords`."""
        signature = inspect.signature(getattr(self._program, "forward", self._program))
        if not (isinstance(given, collections.abc.Mapping) and signature.parameters.keys() & given.keys()):
            return (given,)
        try:
            signature.bind(**given)
        except TypeError:
            return (given,)
        self.keywords = self.keywords or list(given)
        return [given[name] for name in self.keywords]

    def importable(self) -> Any:
        """The program as its author wrote it, which takes what `calls` gives."""
        return self.by_position(self._file.program)

    def by_position(self, program: Any) -> Any:
        """It takes what `calls` gives."""
        names = self.keywords

        class ByPosition(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = program

            def forward(self, *inputs: Any) -> Any:
                return self.model(*inputs[: -len(names)], **dict(zip(names, inputs[-len(names) :], strict=True)))

        return ByPosition() if names else program

    def arguments(self, call: int) -> list[Any]:
        with torch.utils._python_dispatch._disable_current_modes():
            given = self.calls()[call]
            holders = [each for each in given if not isinstance(each, torch.Tensor)]
            inner = [leaf for leaf in leaves_in(holders, set()) if isinstance(leaf, torch.Tensor)]
            self._given = len(given)
            plain = [x.detach() if isinstance(x, torch.Tensor) and not self._gradients else x for x in (*given, *inner)]
            return [*plain, *copy.deepcopy(list(self._state.values()))]

    def through(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Callable[..., Any]:
        """The program as a function of the latest `arguments`, with `wrap`, such as `torch.compile`, around it."""
        wrapped = wrap((lambda module, *inputs: module(*inputs)) if self._state else self.by_position(self._program))

        def run(*arguments: Any) -> Any:
            inputs = arguments[: self._given]
            if self._state:
                state = dict(zip(map(id, self._state.values()), arguments[-len(self._state) :], strict=True))
                inputs = (self.by_position(copy.deepcopy(self._program, state)), *inputs)
            torch.manual_seed(self.seed)
            return tuple(leaves_in(wrapped(*inputs), set()))

        return run

    def eager(self, *arguments: Any) -> Any:
        return self.through(lambda function: function)(*arguments)
