"""The dtypes that a program may hold, one record for each. It does not import torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Dtype:
    # Its name in `torch`.
    name: str
    # The Python type of an element, which also decides how a case file encodes one.
    kind: type[Any]
    # The extremes that generated inputs reach.
    lowest: float
    highest: float
    _: KW_ONLY
    # Without arithmetic, it is only made, moved and cast.
    has_arithmetic: bool = True
    # Whether an input may require a gradient, if it holds floats.
    has_gradient: bool = True
    # The dtype in which kernels add up its values, and so round them.
    accumulator: str = "float32"
    # The special values that inputs hold, if they are floats.
    specials: tuple[float, ...] = (math.nan, math.inf, -math.inf, -0.0, 0.0)
    # A value for `.item()` that it holds and float16 does not.
    beyond_float16: float | None = None
    # How often it is a program's main dtype.
    weight: int = 1
    # If not, programs hold it only for a target that shows some interest in it.
    is_usual: bool = True
    # The shrinker moves towards the lowest.
    complexity: float = math.inf


DTYPE_INFO: dict[str, Dtype] = {}
_refills: list[Callable[[], None]] = []


def _names(*kinds: type, where: Callable[[Dtype], bool] = lambda dtype: dtype.has_arithmetic) -> list[str]:
    """Kind by kind if any are given, and simplest first. `add_dtype` keeps the list up to date."""
    names: list[str] = []

    def refill() -> None:
        found = sorted(filter(where, DTYPE_INFO.values()), key=lambda dtype: dtype.complexity)
        names[:] = [each.name for kind in kinds or [None] for each in found if kind in (None, each.kind)]

    _refills.append(refill)
    return names


# Hold on to these lists themselves: a copy made at import would miss a dtype that is added later.
DTYPES = _names(where=lambda dtype: True)
USUAL = _names(where=lambda dtype: dtype.is_usual)
# Floats that hold quantised values: a result is computed in a wider dtype, and then rounded to them.
QUANTISED = _names(float, where=lambda dtype: not dtype.has_arithmetic)
COMPLEX = _names(complex)
DIFFERENTIABLE = _names(float, complex, where=lambda dtype: dtype.has_gradient)
FLOAT_VALUED = _names(float, where=lambda dtype: True)
# These have arithmetic, and say which ops apply.
ARITHMETIC = _names()
FLOATS = _names(float)
INTEGERS = _names(int)
NUMBERS = _names(float, int)
BITS = _names(int, bool)
SIGNED = _names(float, int, where=lambda dtype: dtype.has_arithmetic and dtype.lowest < 0)


def add_dtype(dtype: Dtype) -> None:
    if DTYPE_INFO.setdefault(dtype.name, dtype) != dtype:
        raise ValueError(f"there is already another dtype named {dtype.name}")
    for refill in _refills:
        refill()


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def checked_names(names: Iterable[str]) -> tuple[str, ...]:
    if not (found := tuple(names)) or not set(found) <= set(DTYPES):
        raise ValueError(f"dtypes must be some of {', '.join(DTYPES)}, not {list(found)}")
    return found


add_dtype(Dtype("float32", float, -3e38, 3e38, beyond_float16=1e5, weight=16, complexity=0))
add_dtype(Dtype("int64", int, -(2**63), 2**63 - 1, beyond_float16=100_000, weight=4, complexity=1))
add_dtype(Dtype("float64", float, -1e308, 1e308, accumulator="float64", beyond_float16=1e-8, weight=3, complexity=2))
add_dtype(Dtype("float16", float, -6e4, 6e4, weight=4, complexity=3))
add_dtype(Dtype("bfloat16", float, -3e38, 3e38, weight=4, complexity=4))
add_dtype(Dtype("int32", int, -(2**31), 2**31 - 1, beyond_float16=70_000, weight=2, complexity=5))
add_dtype(Dtype("int16", int, -(2**15), 2**15 - 1, complexity=6))
add_dtype(Dtype("int8", int, -128, 127, complexity=7))
add_dtype(Dtype("uint8", int, 0, 255, complexity=8))
add_dtype(Dtype("bool", bool, False, True, complexity=9))
_FP8 = Dtype("", float, 0, 0, has_arithmetic=False, has_gradient=False, specials=(math.nan, -0.0, 0.0), is_usual=False)
add_dtype(replace(_FP8, name="float8_e4m3fn", lowest=-448, highest=448, complexity=10))
add_dtype(replace(_FP8, name="float8_e5m2", lowest=-57344, highest=57344, complexity=11))
# Kernels disagree about infinite parts, and torch does not say which is right.
_COMPLEX = Dtype("", complex, -1e4, 1e4, specials=(0.0,), is_usual=False)
add_dtype(replace(_COMPLEX, name="complex64", complexity=12))
add_dtype(replace(_COMPLEX, name="complex128", accumulator="float64", complexity=13))
