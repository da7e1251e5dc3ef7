"""Reads a user's file: as it is written, as a Program, or as the graphs that Dynamo makes of it."""

from __future__ import annotations

import symtable
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from magi_fuzz.domains.domain import Gradients
from magi_fuzz.domains.files.reductions import options_for
from magi_fuzz.domains.files.scripts import Caught, CaughtFunction, compiled_in
from magi_fuzz.domains.files.whole import WholeProgram
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.stages.importing import NotImportable, import_graphs, import_rejected
from magi_fuzz.stages.importing_layers import import_calls
from magi_fuzz.targets.loading import import_all
from magi_fuzz.targets.spec import explain, import_module

_TEMPLATE = """
Give either a script that calls `torch.compile(f)(...)`, or a file like this:

    import torch

    def program(x, y):  # or an nn.Module
        return x + y

    def example_inputs():
        return torch.ones(2, 3), torch.ones(3)"""


class FailsEagerly(NotImportable):
    pass


def file_spec(path: str) -> str:
    return f"{path}:program"


def is_script(file: Path) -> bool:
    """Without running it, since a script would then compile."""
    try:
        text = file.read_bytes()
        names = set(symtable.symtable(text, str(file), "exec").get_identifiers())  # type: ignore[arg-type]
    except (SyntaxError, ValueError, OSError):  # importing it will say what is wrong
        return False
    return b"compile" in text and not {"program", "example_inputs"} <= names and b"import *" not in text


def _caught(path: str, root: Path) -> list[Caught]:
    try:
        found = compiled_in(root / path)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} fails before it calls a compiled function: {explain(error)}") from None
    if not found:
        raise UsageError(f"{path} calls no compiled function, and lacks `program` or `example_inputs`.{_TEMPLATE}")
    return found


def _as_module(path: str, root: Path) -> Any:
    specs = [file_spec(path), f"{path}:example_inputs"]
    try:
        import_all(specs, root)
    except UsageError as error:
        raise UsageError(f"{error}{_TEMPLATE if 'the module has no' in str(error) else ''}") from None
    return import_module(specs[0], root)


def load(file: ProgramFile, root: Path) -> Any:
    """Its module, or the function that its script compiles. Raises UsageError."""
    if file.function is None:
        return _as_module(file.path, root)
    if file.function >= len(found := _caught(file.path, root)):
        raise UsageError(f"{file.path} no longer compiles {file.function + 1} functions")
    return found[file.function]


def open_file(file: ProgramFile, root: Path, gradients: Gradients = Gradients.INPUTS_AND_WEIGHTS) -> WholeProgram:
    """Raises UsageError."""
    loaded, kind = load(file, root), WholeProgram if file.function is None else CaughtFunction
    try:
        return kind(loaded, **options_for(file, gradients))
    except Exception as error:
        raise UsageError(f"cannot make the inputs of {file.path}: {explain(error)}{_TEMPLATE}") from None


def _require_no_state(file: ProgramFile, whole: WholeProgram) -> None:
    """Or eager and the compiled function would start from different states."""
    try:
        first, second = (whole.eager(*whole.arguments(-1)) for _ in range(2))
    except Exception:  # the compiled function must then raise too
        return
    try:
        torch.testing.assert_close(first, second, equal_nan=True)
    except AssertionError:
        raise UsageError(
            f"a function that {file.path} compiles gives other results on a second call, with no compiler at all. "
            f"Make what it changes an argument.{_TEMPLATE}"
        ) from None


def programs_in(path: str, root: Path, fullgraph: bool) -> Iterator[tuple[ProgramFile, str]]:
    """One for each function that a script compiles, with the backend that it asks for. Raises UsageError."""
    caught = _caught(path, root) if is_script(root / path) else []
    for function in range(len(caught)) or [None]:
        whole = open_file(file := ProgramFile(path, function, fullgraph), root)
        if caught:
            _require_no_state(file, whole)
        tensors = torch.utils._pytree.tree_leaves(whole.calls())
        sizes = sorted({size for each in tensors for size in getattr(each, "shape", ()) if size > 1}, reverse=True)
        asked = caught[function or 0].options.get("backend", "inductor") if caught else ""
        yield replace(file, sizes=tuple(zip(sizes, sizes, strict=True))), getattr(asked, "__name__", str(asked))


def require_eager(file: ProgramFile, root: Path) -> WholeProgram:
    """Raises FailsEagerly."""
    whole = open_file(file, root)
    for call in range(whole.call_count):
        try:
            whole.eager(*whole.arguments(call))
        except Exception as error:
            raise FailsEagerly(f"{file.path} fails with no compiler at all: {explain(error)}") from None
    return whole


def import_file(path: str, root: Path, layers: bool = True, as_seed: bool = False) -> Program:
    """Of a script, the first function. Raises NotImportable, or another UsageError if the file itself is at fault."""
    whole = require_eager(ProgramFile(path, 0 if is_script(root / path) else None), root)
    return import_calls(whole.importable(), whole.calls(), whole.dynamic, layers, as_seed)


def import_for_check(file: ProgramFile, root: Path, layers: bool, may_draw: bool) -> Program:
    """Also one that eager rejects. Raises NotImportable."""
    try:
        whole = require_eager(file, root)
    except FailsEagerly:
        whole = open_file(file, root)
        return import_rejected(whole.importable(), whole.calls()[-1])
    program = import_calls(whole.importable(), whole.calls(), whole.dynamic, layers, may_draw=may_draw)
    return program if file.function is None or whole.has_gradients else program.without_gradients()


def graphs_in(file: ProgramFile, root: Path) -> list[Program]:
    """Those between its graph breaks, each with the inputs that it gets."""
    whole = open_file(file, root)

    def run(compile_with: Any) -> None:
        function = whole.through(compile_with)
        for call in range(whole.call_count):
            function(*whole.arguments(call))

    return import_graphs(run, whole.dynamic)
