"""Reads a program file, as it is written or as a Program."""

from __future__ import annotations

from pathlib import Path

from magi_fuzz.domains.domain import Gradients
from magi_fuzz.domains.files.whole import WholeProgram
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.stages.importing_layers import import_calls
from magi_fuzz.targets.loading import import_all
from magi_fuzz.targets.spec import explain, import_module


def file_spec(path: str) -> str:
    return f"{path}:program"


def open_file(path: str, root: Path, gradients: Gradients = Gradients.INPUTS_AND_WEIGHTS) -> WholeProgram:
    """Raises UsageError."""
    import_all([file_spec(path), f"{path}:example_inputs"], root)
    try:
        return WholeProgram(import_module(file_spec(path), root), bool(gradients), gradients > Gradients.INPUTS)
    except Exception as error:
        raise UsageError(f"cannot make the inputs of {path}: {explain(error)}") from None


def import_file(path: str, root: Path, layers: bool = True, as_seed: bool = False) -> Program:
    """Raises NotImportable, or another UsageError if the file itself is at fault."""
    whole = open_file(path, root)
    for call in range(whole.call_count):
        try:
            whole.eager(*whole.arguments(call))
        except Exception as error:
            raise UsageError(f"{path} fails with no compiler at all: {explain(error)}") from None
    program = whole.by_position(import_module(file_spec(path), root).program)
    return import_calls(program, whole.calls(), whole.dynamic, layers, as_seed)
