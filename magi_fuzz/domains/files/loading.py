"""What a trial runs: a Program, or a program file as it is written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from magi_fuzz.domains.files.whole import WholeProgram
from magi_fuzz.errors import UsageError
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.importing import import_calls
from magi_fuzz.targets.loading import import_own
from magi_fuzz.targets.spec import explain, import_module

Function = Callable[..., Any]


class Subject(Protocol):
    parameters: tuple[str, ...]
    call_count: int
    dynamic: bool
    has_gradients: bool

    def arguments(self, call: int) -> list[Any]:
        """Fresh ones."""

    def through(self, wrap: Callable[[Function], Function]) -> Function:
        """As a function of `arguments`, with `wrap` around the code that a compiler should see."""

    def eager(self, *arguments: Any) -> Any: ...


class Steps:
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


def file_spec(path: str) -> str:
    return f"{path}:program"


def import_all(specs: Iterable[str], root: Path) -> None:
    for spec in specs:
        _import_once(spec, root)


_import_once = functools.cache(import_own)


def open_file(path: str, root: Path, gradients: bool = True) -> WholeProgram:
    """Raises UsageError."""
    import_all([file_spec(path), f"{path}:example_inputs"], root)
    try:
        return WholeProgram(import_module(file_spec(path), root), gradients)
    except Exception as error:
        raise UsageError(f"cannot make the inputs of {path}: {explain(error)}") from None


def import_file(path: str, root: Path) -> Program:
    """Raises NotImportable, or another UsageError if the file itself is at fault."""
    whole = open_file(path, root)
    for call in range(whole.call_count):
        try:
            whole.eager(*whole.arguments(call))
        except Exception as error:
            raise UsageError(f"{path} fails with no compiler at all: {explain(error)}") from None
    return import_calls(import_module(file_spec(path), root).program, whole.calls(), whole.dynamic)
