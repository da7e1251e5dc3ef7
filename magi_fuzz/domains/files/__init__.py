"""Program files, which are run as they are written and cannot be shrunk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from magi_fuzz.domains.domain import Domain, Gradients, Runnable
from magi_fuzz.fields import typed
from magi_fuzz.program.data import ProgramFile


class Files(Domain[ProgramFile]):
    holds, key, template = ProgramFile, "file", "file.py.jinja"
    is_self_contained = False
    # Inductor draws other random numbers than eager unless it is told not to, and only a file can draw any.
    inductor_config: ClassVar[Mapping[str, Any]] = {"fallback_random": True}

    def encode(self, program: ProgramFile) -> str:
        return program.path

    def decode(self, value: Any) -> ProgramFile:
        return ProgramFile(typed(value, str, "file"))

    def lines(self, program: ProgramFile, device: str) -> list[str]:
        return [f"# {program.path}, as it is written"]

    def op_names(self, program: ProgramFile) -> frozenset[str]:
        return frozenset({program.path})

    def is_called_again(self, program: ProgramFile) -> bool:
        return True

    def load(self, program: ProgramFile, root: Path) -> None:
        from magi_fuzz.domains.files.loading import file_spec
        from magi_fuzz.targets.loading import import_all

        import_all([file_spec(program.path)], root)

    def runnable(self, program: ProgramFile, device: str, root: Path, gradients: Gradients) -> Runnable:
        from magi_fuzz.domains.files.loading import open_file

        return open_file(program.path, root, gradients)

    def check_defined(self, program: ProgramFile, run: Callable[[], Sequence[Any]]) -> None:
        from magi_fuzz.program.defined import run_defined

        with contextlib.suppress(MemoryError):
            run_defined(run)
