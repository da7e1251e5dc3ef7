"""Users' files, which are run as they are written. Only their inputs can be shrunk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from magi_fuzz.domains.domain import Domain, Gradients, Rules, Runnable
from magi_fuzz.domains.files.reductions import REDUCTIONS, RULES, options_for
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import one_of, record, typed
from magi_fuzz.program.data import ProgramFile


def _cut(pair: Any) -> tuple[int, int]:
    match pair:
        case [int(old), int(new)] if 0 < new <= old:
            return old, new
    raise UsageError(f"file: cuts holds {pair!r:.60}, which is not a size and a smaller one")


class Files(Domain[ProgramFile]):
    holds, key, template = ProgramFile, "file", "file.py.jinja"
    is_self_contained = False
    options = staticmethod(options_for)

    def encode(self, program: ProgramFile) -> Any:
        fields: dict[str, Any] = {} if program.function is None else {"function": program.function}
        optional = {"fullgraph": program.fullgraph, "cuts": list(map(list, program.cuts.items()))}
        fields |= {key: value for key, value in (optional | {"reductions": list(program.reductions)}).items() if value}
        return {"path": program.path, **fields} if fields else program.path

    def decode(self, value: Any) -> ProgramFile:
        given = value if isinstance(value, dict) else {"path": typed(value, str, "file")}
        entry = record(given, "file", ("path",), ("function", "fullgraph", "cuts", "reductions"))
        if "function" in entry and typed(entry["function"], int, "file: function") < 0:
            raise UsageError("file: function must not be negative")
        reductions = typed(entry.get("reductions", []), list, "file: reductions")
        return ProgramFile(
            typed(entry["path"], str, "file: path"),
            entry.get("function"),
            typed(entry.get("fullgraph", False), bool, "file: fullgraph"),
            tuple(map(_cut, typed(entry.get("cuts", []), list, "file: cuts"))),
            tuple(one_of(each, REDUCTIONS, "file: reductions") for each in reductions),
        )

    def format(self, program: ProgramFile) -> int:
        return 1 if self.encode(program) == program.path else 5

    def lines(self, program: ProgramFile, device: str) -> list[str]:
        which = "" if program.function is None else f"compiled function {program.function + 1} of "
        changes = [*(f"each size of {old} cut to {new}" for old, new in program.cuts.items()), *program.reductions]
        lines = [f"# {which}{program.path}, as it is written{', with fullgraph=True' if program.fullgraph else ''}"]
        return lines + ([f"# Its inputs are reduced: {'; '.join(changes)}."] if changes else [])

    def op_names(self, program: ProgramFile) -> frozenset[str]:
        return frozenset({f"{program.path}:{program.function}" if program.function else program.path})

    def is_called_again(self, program: ProgramFile) -> bool:
        return True

    def may_draw(self, program: ProgramFile) -> bool:
        return True

    def may_break_graph(self, program: ProgramFile) -> bool:
        return not program.fullgraph

    def must_compile(self, program: ProgramFile) -> bool:
        return program.fullgraph

    @property
    def rules(self) -> Rules:
        return RULES

    def load(self, program: ProgramFile, root: Path) -> None:
        from magi_fuzz.domains.files.loading import load

        load(program, root)

    def runnable(self, program: ProgramFile, device: str, root: Path, gradients: Gradients) -> Runnable:
        from magi_fuzz.domains.files.loading import open_file

        return open_file(program, root, gradients)

    def check_defined(self, program: ProgramFile, run: Callable[[], Sequence[Any]]) -> None:
        from magi_fuzz.program.defined import run_defined

        with contextlib.suppress(MemoryError):
            run_defined(run)
