"""A program as a trial runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from magi_fuzz.domains.domain import Function
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.modules.source import ModuleSource
from magi_fuzz.program.tensors import materialise


class Interpreted:
    def __init__(self, program: Program, device: str) -> None:
        self._program, self._device = program.on(device), device
        self.call_count, self.dynamic = len(program.calls), program.dynamic
        paths = ModuleSource(program).paths if program.is_module else {}
        self.parameters = tuple(paths.get(name, name) for name in program.parameters)
        self.has_gradients, self.seed = program.has_gradients, 0
        self.state: Sequence[int] = [at for at, name in enumerate(program.parameters) if name in paths]

    def arguments(self, call: int) -> list[Any]:
        return materialise(self._program.calls[call], self._device)

    def through(self, wrap: Callable[[Function], Function]) -> Function:
        if not self._program.is_module:
            return self._seeded(wrap(self._program.function()))
        make, state = self._program.module_maker(self._device), self._program.state
        wrapped = wrap(lambda module, *inputs: module(*inputs))

        def run(*arguments: Any) -> Any:
            named = dict(zip(self._program.parameters, arguments, strict=True))
            return wrapped(make(named), *(value for name, value in named.items() if name not in state))

        return self._seeded(run)

    def _seeded(self, function: Function) -> Function:
        def run(*arguments: Any) -> Any:
            torch.manual_seed(self.seed)
            return function(*arguments)

        return run if self._program.draws else function

    def eager(self, *arguments: Any) -> Any:
        return self._seeded(interpreter.run)(self._program, arguments)
