"""What a pass's code, closures, globals and patterns mention, read without running it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import os
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch._inductor.pattern_matcher import PatternExpr, PatternMatcherPass

import magi_fuzz

_TORCH = os.path.dirname(torch.__file__) + os.sep
_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
_OURS = os.path.dirname(magi_fuzz.__file__) + os.sep
_MOST_OBJECTS = 20_000


@dataclass
class Dictionary:
    # The functions of the pass itself, as against those of the libraries that it calls.
    code: set[CodeType] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    numbers: set[float] = field(default_factory=set)
    patterns: list[PatternExpr] = field(default_factory=list)


def _file_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    if not inspect.isroutine(function):
        function = getattr(function, "call", None) or getattr(function, "__call__", None)  # noqa: B004
    return str(getattr(getattr(function, "__code__", None), "co_filename", "<none>"))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


class _Reader:
    def __init__(self, entry: Any) -> None:
        self.found, self._entry = Dictionary(), _file_of(entry)

    def _is_own(self, file: str) -> bool:
        if file.startswith(_TORCH):
            return file == self._entry and not file.endswith("pattern_matcher.py")
        if file.startswith(_OURS):
            return file.startswith(f"{_OURS}passes{os.sep}")
        return os.path.dirname(file) == os.path.dirname(self._entry) or not file.startswith((*_INSTALLED, "<"))

    def _function(self, function: FunctionType) -> Iterator[Any]:
        # Another's closure too, since that is where a decorator or `register_replacement` keeps the user's function.
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                yield cell.cell_contents
        if not self._is_own(function.__code__.co_filename):
            return
        yield function.__defaults__
        for code in _nested(function.__code__):
            self.found.code.add(code)
            self.found.words.update(code.co_names)
            yield from (constant for constant in code.co_consts if constant is not function.__doc__)
            for value in (function.__globals__.get(name) for name in code.co_names):
                if type(value) is ModuleType:
                    yield from (vars(value).get(name) for name in code.co_names)
                else:
                    yield value

    def parts(self, value: Any) -> Iterable[Any]:
        """Notes what the value says, and gives what it holds."""
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.found.words.add(str(value).split(".")[1])
        elif isinstance(value, str):
            self.found.words.add(value)
        elif type(value) in (int, float) and math.isfinite(value):
            self.found.numbers.add(value)
        elif isinstance(value, tuple | list | set | frozenset):
            return value
        elif isinstance(value, dict):
            return (*value, *value.values())
        elif isinstance(value, PatternMatcherPass):
            entries = [entry for group in value.patterns.values() for entry in group]
            self.found.patterns += {id(entry.pattern): entry.pattern for entry in entries}.values()
            return [part for entry in entries for part in vars(entry).values()]
        elif isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        elif inspect.ismethod(value):
            return value.__func__, value.__self__
        elif inspect.isroutine(value) or isinstance(value, property):
            self.found.words.add(getattr(value, "__name__", ""))
            inner = [getattr(value, name, None) for name in ("__wrapped__", "fget")]
            return [*inner, *(self._function(value) if isinstance(value, FunctionType) else ())]
        elif inspect.isclass(value):
            return [part for base in value.__mro__ if self._owns_class(base) for part in _members(base)]
        elif isinstance(value, PatternExpr) or self._owns_class(type(value)):
            return type(value), *getattr(value, "__dict__", {}).values()
        return ()

    def _owns_class(self, kind: type) -> bool:
        return self._is_own(getattr(inspect.getmodule(kind), "__file__", None) or "<none>")


def _members(kind: type) -> list[Any]:
    # These serve the compiler, and do not run when the pass does.
    return [value for name, value in vars(kind).items() if name not in ("uuid", "__doc__", "__module__")]


def read_dictionary(passes: Iterable[Any]) -> Dictionary:
    total = Dictionary()
    for function in passes:
        reader, waiting, seen = _Reader(function), [function], {id(function): function}
        while waiting and len(seen) < _MOST_OBJECTS:
            fresh = {id(part): part for part in reader.parts(waiting.pop()) if id(part) not in seen}
            seen |= fresh
            waiting += fresh.values()
        total.code |= reader.found.code
        total.words |= reader.found.words
        total.numbers |= reader.found.numbers
        total.patterns += reader.found.patterns
    return total
