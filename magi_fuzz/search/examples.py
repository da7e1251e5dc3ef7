"""The programs that a target's author gives to start from."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from magi_fuzz.domains.files.loading import file_spec, import_file, is_script
from magi_fuzz.domains.files.whole import WholeProgram
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.importing import NotImportable
from magi_fuzz.stages.importing_layers import import_calls
from magi_fuzz.targets.loading import define_all_ops, load_pass
from magi_fuzz.targets.spec import portable
from magi_fuzz.targets.target import Example
from magi_fuzz.trial.verdict import TargetName

_import_file = functools.cache(import_file)


def _read(example: Example, root: Path, layers: bool) -> tuple[Program, tuple[str, ...]]:
    if isinstance(example, Program):
        return example, ()
    if isinstance(example, str | os.PathLike):
        path = portable(root / example, root)
        return _import_file(path, root, layers, as_seed=True), () if is_script(root / path) else (file_spec(path),)
    if not (isinstance(example, tuple) and len(example) == 2 and callable(example[0])):
        raise UsageError(f"the example {example!r:.60} is not a file, a Program or a pair (function, inputs)")
    function = example[0]
    inputs: Any = example[1]
    if isinstance(inputs, Mapping):
        whole = WholeProgram(SimpleNamespace(program=function, example_inputs=lambda: example[1]), gradients=True)
        function, inputs = whole.by_position(function), whole.calls()[-1]
    return import_calls(function, [inputs], dynamic=False, layers=layers, as_seed=True), ()


def load_examples(target: TargetName, files: Sequence[str], root: Path) -> tuple[list[Program], tuple[str, ...]]:
    """The programs, and the specs of the files among them that define custom ops. Raises UsageError."""
    programs: list[Program] = []
    imports: list[str] = []
    # Elsewhere a graph with no layers is the same, and can be built directly.
    layers = target.stage in STAGES and STAGES[target.stage].holds_weights
    for example in [*files, *(each for spec in target.passes for each in load_pass(spec, root).target.examples)]:
        try:
            program, specs = _read(example, root, layers)
        except NotImportable as reason:
            name = getattr(example[0], "__name__", "") if isinstance(example, tuple) else example
            raise UsageError(f"the example {name} cannot be varied: {reason}") from None
        programs.append(program)
        imports += () if define_all_ops(target.passes, program, root) else specs
    return programs, tuple(imports)
