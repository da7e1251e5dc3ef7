"""Reductions over a program's calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from magi_fuzz.program.data import Program

Reduction = Callable[[Program], Iterator[Program]]


def drop_calls(program: Program) -> Iterator[Program]:
    """f(a); f(b), with symbolic sizes  ->  f(b), with or without them"""
    if program.dynamic:
        yield from (replace(program, calls=(call,), dynamic=False) for call in program.calls)
    for index in range(len(program.calls) if len(program.calls) > 1 else 0):
        yield replace(program, calls=program.calls[:index] + program.calls[index + 1 :])


def _has_same_code(left: Program, right: Program) -> bool:
    return (left.parameters, left.steps, left.outputs) == (right.parameters, right.steps, right.outputs)


def across_calls(reduction: Reduction) -> Reduction:
    """Makes a reduction of one call's inputs apply to all calls in step, and then to each alone."""

    def lifted(program: Program) -> Iterator[Program]:
        singles = [replace(program, calls=(call,)) for call in program.calls]
        for first, *rest in zip(*map(reduction, singles), strict=False):
            if all(_has_same_code(first, other) for other in rest):
                yield replace(first, calls=tuple(each.calls[0] for each in (first, *rest)))
        for index, single in enumerate(singles if len(singles) > 1 else ()):
            for simpler in reduction(single):
                if _has_same_code(simpler, program):
                    yield replace(program, calls=(*program.calls[:index], *simpler.calls, *program.calls[index + 1 :]))

    return lifted
