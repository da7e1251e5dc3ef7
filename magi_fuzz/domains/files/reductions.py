"""Reductions of a file that is judged whole. They change only its inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from magi_fuzz.domains.domain import Gradients, Rules
from magi_fuzz.program.data import ProgramFile

LAST_CALL, NO_GRADIENTS, WHOLE_NUMBERS = REDUCTIONS = ("only the last call", "no gradients", "whole numbers")


def options_for(file: ProgramFile, gradients: Gradients) -> dict[str, Any]:
    """The keywords of `WholeProgram`."""
    options: dict[str, Any] = {"gradients": bool(gradients) and NO_GRADIENTS not in file.reductions}
    options |= {"trains_weights": False} if gradients is Gradients.INPUTS else {}
    reduced = {
        "cuts": file.cuts,
        "last_call": LAST_CALL in file.reductions,
        "whole_numbers": WHOLE_NUMBERS in file.reductions,
    }
    return options | {key: value for key, value in reduced.items() if value}


def simplify_calls(file: ProgramFile) -> Iterator[ProgramFile]:
    """f(a); f(b)  ->  f(b), perhaps with no gradients, or with whole numbers"""
    for name in REDUCTIONS:
        if name not in file.reductions:
            yield replace(file, reductions=(*file.reductions, name))


def cut_sizes(file: ProgramFile) -> Iterator[ProgramFile]:
    """x: [32, 8], y: [32]  ->  x[:2], y[:2]"""
    for old, now in file.sizes:
        for new in sorted({1, 2, now // 2} & set(range(1, now))):
            yield replace(file, sizes=tuple((size, new if size == old else cut) for size, cut in file.sizes))


def _complexity(file: ProgramFile) -> tuple[float, ...]:
    return sum(cut for _, cut in file.sizes), -len(file.reductions)


RULES = Rules((), (), (simplify_calls, cut_sizes), complexity=_complexity)
