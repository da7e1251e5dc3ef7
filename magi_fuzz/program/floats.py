"""Lets the noise envelope take part in Python's float arithmetic, which no dispatch mode sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# Given the operator's name, its operands and its result, it gives the result to go on with.
Filter = Callable[[str, Sequence[float], float], float]
_filters: list[Filter] = []


@contextmanager
def filtered_by(change: Filter) -> Iterator[None]:
    _filters.append(change)
    try:
        yield
    finally:
        _filters.pop()


def filtered(function: Any, operands: Sequence[Any], result: float) -> float:
    if _filters and all(isinstance(operand, int | float) for operand in operands):
        return _filters[-1](function.__name__, operands, result)
    return result
