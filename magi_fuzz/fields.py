"""Reads the fields of a JSON object, with errors that name the field."""

from __future__ import annotations

import builtins
import math
import re
from collections.abc import Collection
from typing import Any, TypeVar

from magi_fuzz.errors import UsageError

T = TypeVar("T")
EXACT_IN_JSON = 2**53
_NAMES = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}


def plain_name(name: str) -> str:
    """Names accept either case, and `-` or `_`."""
    return name.strip().lower().replace("_", "-")


def _among(name: str, known: Collection[str]) -> str | None:
    return name if name in known else next((each for each in known if plain_name(each) == plain_name(name)), None)


def conflict_in(text: str) -> str | None:
    return "it holds an unresolved merge conflict" if re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE) else None


def typed(value: Any, kind: type[T], where: str) -> T:
    if type(value) is not kind:
        raise UsageError(f"{where} must be {_NAMES[kind]}, not {value!r:.60}")
    return value


def one_of(value: Any, allowed: Collection[str], where: str) -> str:
    """As `allowed` spells it."""
    if (name := _among(typed(value, str, where), allowed)) is None:
        raise UsageError(f"{where} is {value!r:.60}, but must be one of {', '.join(allowed)}")
    return name


def record(value: Any, where: str, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
    """With its keys as they are spelled here."""
    known, found = (*required, *optional), {}
    for key, item in typed(value, dict, where).items():
        if (name := _among(key, known)) is None:
            raise UsageError(f"{where} has the unknown key {key!r:.60}")
        if name in found:
            raise UsageError(f"{where} gives {name!r} twice")
        found[name] = item
    for key in required:
        if key not in found:
            raise UsageError(f"{where} lacks {key!r}")
    return found


def encode_element(value: float | complex) -> Any:
    if isinstance(value, complex):
        return [encode_element(value.real), encode_element(value.imag)]
    if isinstance(value, float):
        plain = math.isfinite(value) and (value != 0 or math.copysign(1, value) > 0)
        return value if plain else repr(value)
    return value if abs(value) <= EXACT_IN_JSON else str(value)


def decode_number(value: Any, kind: str, where: str) -> Any:
    """`kind` is bool, int, float or complex."""
    if kind == "complex" and type(value) is list and len(value) == 2:
        return complex(*(decode_number(part, "float", where) for part in value))
    accepted = {"bool": (bool,), "int": (int, str), "float": (int, float, str), "complex": (int, float)}[kind]
    try:
        if type(value) in accepted:
            number: float = getattr(builtins, kind)(value)
            return number
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{where} holds {value!r:.60}, which is not of type {kind}")
