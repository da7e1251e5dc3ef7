"""Runs a program file as it is written. Repro scripts hold a copy of this class, so it needs only torch."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch


class WholeProgram:
    """A module's parameters and buffers count as further inputs, so that every run starts from the same state."""

    def __init__(self, file: Any, gradients: bool) -> None:
        self._file, self._gradients, self.dynamic = file, gradients, bool(getattr(file, "DYNAMIC", False))
        is_module = isinstance(file.program, torch.nn.Module)
        self._state = dict([*file.program.named_parameters(), *file.program.named_buffers()]) if is_module else {}
        self.call_count, last = len(self.calls()), self.arguments(-1)
        self.parameters = (*map(str, range(len(last) - len(self._state))), *self._state)
        self.has_gradients = any(getattr(argument, "requires_grad", False) for argument in last)

    def calls(self) -> list[Any]:
        torch.manual_seed(0)
        calls = [*getattr(self._file, "earlier_calls", list)(), self._file.example_inputs()]
        return [call if isinstance(call, tuple | list) else (call,) for call in calls]

    def arguments(self, call: int) -> list[Any]:
        with torch.utils._python_dispatch._disable_current_modes():
            arguments = [*self.calls()[call], *copy.deepcopy(list(self._state.values()))]
            return [x.detach() if isinstance(x, torch.Tensor) and not self._gradients else x for x in arguments]

    def through(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Callable[..., Any]:
        """The program as a function of `arguments`, with `wrap`, such as `torch.compile`, around the user's code."""
        wrapped = wrap((lambda module, *inputs: module(*inputs)) if self._state else self._file.program)

        def run(*arguments: Any) -> Any:
            if self._state:
                count = len(arguments) - len(self._state)
                given = dict(zip(map(id, self._state.values()), arguments[count:], strict=True))
                arguments = (copy.deepcopy(self._file.program, given), *arguments[:count])
            torch.manual_seed(0)
            results = torch.utils._pytree.tree_leaves(wrapped(*arguments))
            return tuple(result for result in results if isinstance(result, torch.Tensor | int | float))

        return run

    def eager(self, *arguments: Any) -> Any:
        return self.through(lambda function: function)(*arguments)
