"""The same program on other values. A shrunk one holds mostly ones, on which many wrong rewrites are right."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from magi_fuzz.domains.factors import Valuation
from magi_fuzz.generators.choices import Choices
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPE_INFO, Dtype
from magi_fuzz.program.inputs import BUFFER, EXPLICIT_LIMIT, Fill, Input, Shared, TensorInput

# No two are alike or round, and their number is prime, so that rows do not repeat.
_MIXED = (2.7183, -1.3137, 0.6931, 4.6692, -3.1416, -0.4343, 1.6181, -5.2917, 3.3599, 0.2357, -2.2361)
# Each input starts so much further on in the numbers.
_APART = 3
# name: the numbers for a dtype, and whether they are ordinary
_NUMBERS: dict[str, tuple[Callable[[Dtype], Sequence[float]], bool]] = {
    "mixed": (lambda dtype: _MIXED, True),
    "negated": (lambda dtype: [-each for each in _MIXED], True),
    "opposed": (lambda dtype: [abs(each) * (-1) ** (at // _APART) for at, each in enumerate(_MIXED)], True),
    "positive": (lambda dtype: [abs(each) + 4 for each in _MIXED], True),
    "small": (lambda dtype: [abs(each) / 4 for each in reversed(_MIXED)], True),
    "negative": (lambda dtype: [-abs(each) - 4 for each in reversed(_MIXED)], True),
    "falling": (lambda dtype: [9.1 - 0.83 * at for at in range(len(_MIXED))], True),
    "large": (lambda dtype: [each * math.sqrt(min(dtype.highest, 1e10)) for each in _MIXED], False),
    "extreme": (lambda dtype: (dtype.highest, dtype.highest, dtype.lowest, dtype.highest, 1), False),
    "opposite": (lambda dtype: (dtype.lowest, dtype.highest, 1, dtype.highest, dtype.lowest), False),
    "zeros": (lambda dtype: (0,), False),
    "infinite": (lambda dtype: (math.inf, 2, -math.inf), False),
    "NaN": (lambda dtype: (math.nan, 2), False),
}


def as_element(number: float, dtype: Dtype) -> Any:
    if dtype.kind is bool:
        return number > 0
    if not math.isfinite(number):
        return number if dtype.kind is float else 1
    number = abs(number) if dtype.lowest == 0 else number
    return dtype.kind(min(max(number if dtype.kind is float else round(number), dtype.lowest), dtype.highest))


def _refilled(spec: Input, name: str, position: int, kinds: Sequence[type]) -> Input:
    if not isinstance(spec, TensorInput) or isinstance(spec.data, Shared) or DTYPE_INFO[spec.dtype].kind not in kinds:
        return spec
    dtype, (numbers, is_ordinary) = DTYPE_INFO[spec.dtype], _NUMBERS[name]
    if spec.stored > EXPLICIT_LIMIT:
        is_filled = isinstance(spec.data, Fill) and is_ordinary
        return replace(spec, data=replace(spec.data, seed=len(name) + position)) if is_filled else spec  # type: ignore[type-var]
    taken = islice(cycle(numbers(dtype)), _APART * position, _APART * position + spec.stored)
    # A buffer may be a variance.
    return replace(spec, data=tuple(as_element(abs(each) if spec.role == BUFFER else each, dtype) for each in taken))


def revalued(program: Program) -> Iterator[Valuation]:
    """Integers stay as they are if they must, since they may be indices."""

    def refilled(name: str, kinds: Sequence[type]) -> Program:
        calls = [
            {key: _refilled(spec, name, at, kinds) for at, (key, spec) in enumerate(call.items())}
            for call in program.calls
        ]
        return replace(program, calls=tuple(calls))

    for name, (numbers, is_ordinary) in _NUMBERS.items():
        programs = (refilled(name, kinds) for kinds in ((float, int, bool), (float, bool)))
        is_finite = all(map(math.isfinite, numbers(DTYPE_INFO["float32"])))
        yield Valuation(name, [each for each in programs if each != program], is_ordinary, is_finite)


def with_other_floats(program: Program, choices: Choices) -> Program | None:
    """In its last call. Weights stay as they are, since a graph may hold them."""
    name, start, old = choices.pick(list(_NUMBERS)), choices.below(len(_MIXED)), program.calls[-1]
    call = {
        key: spec if getattr(spec, "role", "") else _refilled(spec, name, start + at, (float,))
        for at, (key, spec) in enumerate(old.items())
    }
    return replace(program, calls=(call,)) if any(call[key] is not old[key] for key in old) else None


def together(programs: Sequence[Program]) -> Program | None:
    """A graph may hold its weights, and so cannot be given others."""
    first = programs[0]
    is_plain = not (first.state or first.dynamic or len(first.calls) > 1)
    return replace(first, calls=tuple(each.calls[0] for each in programs)) if is_plain else None
