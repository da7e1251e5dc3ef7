"""A program as a trial runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from magi_fuzz.domains.domain import Function
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.tensors import materialise


class Interpreted:
    def __init__(self, program: Program, device: str) -> None:
        self._program, self._device = program.on(device), device
        self.parameters, self.call_count, self.dynamic = program.parameters, len(program.calls), program.dynamic
        self.has_gradients = program.has_gradients

    def arguments(self, call: int) -> list[Any]:
        return materialise(self._program.calls[call], self._device)

    def through(self, wrap: Callable[[Function], Function]) -> Function:
        return wrap(self._program.function())

    def eager(self, *arguments: Any) -> Any:
        return interpreter.run(self._program, arguments)
