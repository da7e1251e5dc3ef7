"""What a pass's code, closures, globals and patterns mention, read without running it."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import inspect
import math
import os
import sys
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
    # The files in which the passes begin.
    entries: set[str] = field(default_factory=set)
    has_sets: bool = False

    def is_own(self, file: str) -> bool:
        return any(_is_own(file, entry) for entry in self.entries)

    def learn(self, code: CodeType, scope: dict[str, Any]) -> None:
        """Of a function that was seen to run, and that reading had not found."""
        reader = _Reader(self, next(entry for entry in self.entries if _is_own(code.co_filename, entry)))
        reader.read(list(reader.code(code, scope)))


def _package_of(file: str) -> str:
    """The folder of the installed package that holds it, or else its own."""
    for site in sorted(_INSTALLED, key=len, reverse=True):
        if file.startswith(site):
            return site + file.removeprefix(site).partition(os.sep)[0]
    return os.path.dirname(file)


def _is_own(file: str, entry: str) -> bool:
    if file.startswith(_TORCH):
        return file == entry and not file.endswith("pattern_matcher.py")
    if file.startswith(_OURS):
        return file.startswith(f"{_OURS}passes{os.sep}")
    return not file.startswith("<") and (_package_of(file) == _package_of(entry) or not file.startswith(_INSTALLED))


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


def _makes_set(code: CodeType) -> bool:
    by_name = not {"set", "frozenset", "hash"}.isdisjoint(code.co_names)
    return by_name or dis.opmap["BUILD_SET"] in code.co_code[::2]


class _Reader:
    def __init__(self, found: Dictionary, entry: str) -> None:
        self.found, self._entry = found, entry

    def _is_own(self, file: str) -> bool:
        return _is_own(file, self._entry)

    def read(self, waiting: list[Any]) -> None:
        seen = {id(each): each for each in waiting}
        while waiting and len(seen) < _MOST_OBJECTS:
            fresh = {id(part): part for part in self.parts(waiting.pop()) if id(part) not in seen}
            seen |= fresh
            waiting += fresh.values()

    def _imported(self, code: CodeType, scope: dict[str, Any]) -> Iterator[ModuleType]:
        """The modules of the pass's own that this code imports when it runs."""
        instructions = list(dis.get_instructions(code))
        for level, names, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
            if statement.opname != "IMPORT_NAME":
                continue
            with contextlib.suppress(Exception):  # the pass will meet the same error, if it gets that far
                name = importlib.util.resolve_name("." * level.argval + statement.argval, scope.get("__package__"))
                top: Any = importlib.util.find_spec(name.partition(".")[0])
                if self._is_own(top.origin if top.has_location else os.path.join(*top.submodule_search_locations, "")):
                    __import__(name, fromlist=names.argval or ())
                    yield sys.modules[name]

    def code(self, outer: CodeType, scope: dict[str, Any], doc: str | None = None) -> Iterator[Any]:
        for code in _nested(outer):
            self.found.code.add(code)
            self.found.words.update(code.co_names)
            self.found.has_sets |= _makes_set(code)
            yield from (constant for constant in code.co_consts if constant is not doc)
            values = [*(scope.get(name) for name in code.co_names), *self._imported(code, scope)]
            modules = [value for value in values if type(value) is ModuleType]
            for module in modules:
                values += [vars(module).get(name) for name in code.co_names]
                own = (each for each in values if type(each) is ModuleType and each not in modules)
                modules += {each: None for each in own if self._is_own(getattr(each, "__file__", None) or "<none>")}
            yield from (value for value in values if type(value) is not ModuleType)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        # Another's closure too, since that is where a decorator or `register_replacement` keeps the user's function.
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                yield cell.cell_contents
        if not self._is_own(function.__code__.co_filename):
            return
        yield function.__defaults__
        yield from self.code(function.__code__, function.__globals__, function.__doc__)

    def parts(self, value: Any) -> Iterable[Any]:
        """Notes what the value says, and gives what it holds."""
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.found.words.add(str(value).split(".")[1])
        elif isinstance(value, str):
            self.found.words.add(value)
        elif type(value) in (int, float) and math.isfinite(value):
            self.found.numbers.add(value)
        elif isinstance(value, tuple | list | set | frozenset):
            self.found.has_sets |= isinstance(value, set | frozenset) and any(type(each) is str for each in value)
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
    found = Dictionary()
    for function in passes:
        found.entries.add(entry := _file_of(function))
        _Reader(found, entry).read([function])
    return found
