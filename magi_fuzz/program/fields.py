"""Reads the fields of a JSON object, with errors that name the field."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeVar

from magi_fuzz.errors import UsageError

T = TypeVar("T")
_NAMES = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}


def typed(value: Any, kind: type[T], where: str) -> T:
    if type(value) is not kind:
        raise UsageError(f"{where} must be {_NAMES[kind]}, not {value!r:.60}")
    return value


def one_of(value: Any, allowed: Collection[str], where: str) -> str:
    if typed(value, str, where) not in allowed:
        raise UsageError(f"{where} is {value!r:.60}, but must be one of {', '.join(allowed)}")
    return str(value)


def record(value: Any, where: str, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
    for key in typed(value, dict, where):
        if key not in required and key not in optional:
            raise UsageError(f"{where} has the unknown key {key!r:.60}")
    for key in required:
        if key not in value:
            raise UsageError(f"{where} lacks {key!r}")
    return dict(value)
