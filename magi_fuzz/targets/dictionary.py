"""What a pass's code, closures, globals and patterns mention, read without running it."""

from __future__ import annotations

import contextlib
import dis
import functools
import math
import re
import sys
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch._inductor.pattern_matcher import PatternExpr, PatternMatcherPass
from torch.fx.passes import pass_manager
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import PassManager

from magi_fuzz.program.ops import spelling
from magi_fuzz.targets import ownership
from magi_fuzz.targets.mentions import Mentions, Use, among, nested_code
from magi_fuzz.targets.ownership import Ownership

_MOST_FUNCTIONS = 1_000
# A longer collection is data, such as a vocabulary, and its beginning is a fair sample.
_MOST_ITEMS = 2_000
_OP_IN_TEXT = re.compile(r"(?:^|\W)(edge[._]+(?:ops\.)?)?(?:aten|prims|dim_order_ops)(?:\.|::)(\w+)")
_LAYERS = {name: kind for name in torch.nn.modules.__all__ if name != "Module" and (kind := getattr(torch.nn, name))}
_GRAPH_PARAMETER = re.compile(r"Graph|ExportedProgram|Node\b|^(gm|g|ep|graph|graph_module|node|\w+_program) ")
# As strings, these are more often types than ops.
_ALSO_PYTHON = ("all", "any", "int", "bool", "float", "tensor")
# With these, what a function calls is a pattern to look for.
_TRACES_PATTERNS = re.compile(r"^(replace_pattern|(gen_)?register_replacement|SubgraphMatcher)")
_ROUTINES = FunctionType | type(len) | type(str.join)
_CACHED = type(functools.cache(len))
# They serve the compiler or a debugger, and do not run when the pass does.
_NEVER_RUN = ("uuid", "__doc__", "__module__", "__qualname__", "__annotations__", "__repr__", "__str__")


@dataclass
class Dictionary:
    # The functions of the pass and the helpers that it calls, as against those of its framework and of libraries.
    code: set[CodeType] = field(default_factory=set)
    ownership: Ownership = field(default_factory=Ownership)
    # Every name and string in that code.
    words: set[str] = field(default_factory=set)
    # The names of ops, without namespace or overload, by what the pass does with them.
    ops: dict[Use, set[str]] = field(default_factory=lambda: {use: set() for use in Use})
    # The names of classes of torch.nn.
    layers: set[str] = field(default_factory=set)
    # How it names the targets of nodes: "edge", "aten" or "python".
    dialects: set[str] = field(default_factory=set)
    numbers: set[float] = field(default_factory=set)
    patterns: list[PatternExpr] = field(default_factory=list)
    has_sets: bool = False
    is_cut_short: bool = False

    @property
    def notes(self) -> list[str]:
        if not self.is_cut_short:
            return []
        return [f"The pass calls over {_MOST_FUNCTIONS:,} functions. Only the nearest were read to aim the search."]

    def learn(self, code: CodeType, scope: dict[str, Any], caller: CodeType) -> bool:
        """Of a function that was seen to run, and that reading had not found. Says whether it is the pass's."""
        owned = self.ownership
        is_named = code.co_name in caller.co_names and owned.is_own(caller.co_filename)
        is_own = owned.is_own(code.co_filename) or (is_named and owned.may_help(code.co_filename))
        if not is_own or owned.is_framework(code, scope):
            return False
        reader = _Reader(self)
        reader.read(reader.code(code, scope))
        return True


@dataclass(frozen=True)
class _Item:
    value: Any
    use: Use = Use.MATCHED
    # Whether it is the pass, or all that lies between it and the pass is a wrapper.
    is_pass: bool = False
    # The file of the code that led to it.
    origin: str = ""

    def holding(self, values: Iterable[Any], is_pass: bool = False) -> list[_Item]:
        return [replace(self, value=value, is_pass=is_pass) for value in values]


def _is(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it does not wake a lazy object by asking for its `__class__`."""
    return issubclass(type(value), kinds)


def _file_of_class(kind: type) -> str:
    functions = [
        each for each in vars(kind).values() if type(each) is FunctionType and not hasattr(each, "__wrapped__")
    ]
    written = [each.__code__.co_filename for each in functions if each.__module__ == kind.__module__]
    named = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return next((file for file in written if not file.startswith("<")), named or "<none>")


def _makes_set(code: CodeType) -> bool:
    by_name = not {"set", "frozenset", "hash"}.isdisjoint(code.co_names)
    return by_name or dis.opmap["BUILD_SET"] in code.co_code[::2]


def _takes_graph(function: FunctionType) -> bool:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return any(_GRAPH_PARAMETER.search(f"{name} {function.__annotations__.get(name, '')}") for name in names)


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


class _Reader:
    """Goes breadth first from the pass, so that whatever is left out lies furthest from it."""

    def __init__(self, found: Dictionary) -> None:
        self._found, self._owned = found, found.ownership
        # The files of the passes themselves, and their packages.
        self._entries: dict[str, str] = {}
        # Members of classes and objects, each waiting for some code to use its name.
        self._unnamed: dict[str, list[_Item]] = {}
        self._named: set[str] = set()
        self._functions: set[FunctionType] = set()
        # What would be looked for, if the pass should turn out to trace functions as its patterns.
        self._in_patterns: list[_Item] = []

    def read(self, items: Iterable[_Item]) -> None:
        waiting, seen = deque(items), {}
        while waiting:
            item = waiting.popleft()
            if (key := (id(item.value), item.use, item.is_pass, item.origin)) not in seen:
                seen[key] = item
                waiting += self._parts(item)
        if self._found.patterns or any(map(_TRACES_PATTERNS.match, self._found.words)):
            for item in self._in_patterns:
                self._note(replace(item, use=Use.MATCHED))

    def code(self, outer: CodeType, scope: Mapping[str, Any]) -> Iterator[_Item]:
        found, file = self._found, outer.co_filename
        for code in nested_code(outer):
            found.code.add(code)
            found.words.update(code.co_names)
            found.has_sets |= _makes_set(code) or any(type(each) is frozenset for each in code.co_consts)
            found.numbers.update(each for each in code.co_consts if type(each) is float and math.isfinite(each))
            self._named.update(code.co_names)
            for name in code.co_names:
                yield from self._unnamed.pop(name, ())
        is_pattern = any(re.search("pattern|search", code.co_name) for code in nested_code(outer))
        may_be_pattern = is_pattern or not re.search("repl|check", outer.co_name)
        for value, use in Mentions(outer, scope, self._owned.may_help):
            item = _Item(value, use, origin=file)
            is_method = use is Use.CALLED and type(value) is str
            if use is Use.CALLED and (is_pattern if is_method else may_be_pattern):
                self._in_patterns.append(item)
            if type(value) is str and not is_method:  # as in getattr(self, "rule")
                yield from self._unnamed.pop(value, ())
            yield item

    def _note_op(self, name: str, dialect: str | None, item: _Item) -> None:
        is_distant = item.use is Use.MATCHED and item.origin and not self._owned.is_own(item.origin)
        self._found.ops[Use.LISTED if is_distant else item.use].add(name)
        self._found.words.add(name)
        # Graphs of every dialect unpack tuples.
        if dialect and name != "getitem" and item.use in (Use.MATCHED, Use.LISTED, Use.EMITTED):
            self._found.dialects.add(dialect)

    def _note_text(self, text: str, item: _Item) -> None:
        self._found.words.add(text)
        if item.use is Use.PLAIN:
            return
        if match := _OP_IN_TEXT.search(text):
            self._note_op(match[2], "edge" if match[1] else "aten", item)
        elif (name := text.rpartition(".")[2]) in _LAYERS:
            self._found.layers.add(name)
        elif name.isidentifier():
            is_doubtful = name in _ALSO_PYTHON and item.use is Use.MATCHED
            self._note_op(name, None, replace(item, use=Use.LISTED) if is_doubtful else item)

    def _note(self, item: _Item) -> bool:
        """Takes what a value says by itself. False if there may be more inside."""
        value: Any = item.value
        kind = type(value)
        if ownership.is_op_class(kind):
            is_torch = _is(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
            space, _, name = (str(value) if is_torch else str(getattr(value, "__name__", ""))).partition(".")
            dialect = "edge" if not is_torch else "aten" if space in ("aten", "prims") else None
            self._note_op(name.partition(".")[0], dialect, item)
        elif kind is str:
            self._note_text(value, item)
        elif kind is torch.dtype:
            self._found.words.add(str(value).removeprefix("torch."))
        elif kind in (int, float):
            self._found.numbers.update([value] if math.isfinite(value) else [])
        elif issubclass(kind, type) and value in _LAYERS.values():
            self._found.layers.add(value.__name__)
        elif issubclass(kind, _ROUTINES) and (spelled := _python_op(value)):
            self._note_op(spelled.rpartition(".")[2], "python", item)
        else:
            return False
        return True

    def _parts(self, item: _Item) -> Iterable[_Item]:
        value = item.value
        if self._note(item):
            return ()
        if _is(value, tuple | list | set | frozenset | dict):
            return self._collection(item)
        if _is(value, PatternMatcherPass):
            entries = [entry for group in value.patterns.values() for entry in group]
            known = {id(pattern): pattern for pattern in (*self._found.patterns, *(each.pattern for each in entries))}
            self._found.patterns = list(known.values())
            parts = [part for entry in entries for part in vars(entry).values()]
            return replace(item, use=Use.MATCHED).holding(parts, item.is_pass)
        if _is(value, functools.partial):
            return *item.holding([value.func], item.is_pass), *item.holding([value.args, value.keywords])
        if _is(value, MethodType):
            return *item.holding([value.__func__], item.is_pass), *item.holding([value.__self__])
        if _is(value, FunctionType):
            return self._function(item)
        if _is(value, staticmethod | classmethod | property | functools.cached_property | _CACHED):
            return item.holding((getattr(value, name, None) for name in ("__wrapped__", "fget", "func")), item.is_pass)
        if _is(value, type):
            return () if item.use is Use.TESTED else self._class(item)
        return self._instance(item)

    def _collection(self, item: _Item) -> Iterator[_Item]:
        value = item.value
        keys = list(value)[:_MOST_ITEMS]
        self._found.has_sets |= _is(value, set | frozenset) and any(type(each) is str for each in keys)
        each = replace(item, use=among(len(keys), item.use))
        yield from each.holding(keys)
        for key, held in list(value.items())[:_MOST_ITEMS] if _is(value, dict) else ():
            # From an op, a table leads to what replaces it.
            is_op = ownership.is_op_class(type(key)) or (_is(key, _ROUTINES) and _python_op(key))
            yield _Item(held, Use.EMITTED if is_op else each.use, origin=item.origin)

    def _is_adopted(self, item: _Item, file: str, module: str, is_like_pass: bool) -> bool:
        """Whether the pass, which may be three lines of glue, hands its work to this code of another package."""
        if item.origin not in self._entries or ownership.is_in_torch(file) or not ownership.may_hold_pass(file):
            return False
        is_elsewhere = str(module).partition(".")[0] != self._entries[item.origin] and not self._owned.is_own(file)
        return is_elsewhere and (is_like_pass or not ownership.library_of(file))

    def _enter(self, file: str, module: str) -> None:
        self._entries.setdefault(file, str(module).partition(".")[0])
        self._owned.settle_in(file)

    def _is_followed(self, item: _Item, file: str, takes_graph: bool = False) -> bool:
        """Helpers elsewhere are read if the pass calls them, and beyond those only what is given the graph."""
        is_close = takes_graph or item.origin in ("", file) or self._owned.is_own(item.origin)
        return self._owned.is_own(file) or (is_close and self._owned.may_help(file))

    def _function(self, item: _Item) -> Iterator[_Item]:
        function = item.value
        code, file, held = function.__code__, function.__code__.co_filename, _closure(function)
        wrapped = getattr(function, "__wrapped__", None)
        is_framework = not ownership.may_hold_pass(file) or self._owned.is_framework(code, function.__globals__)
        yield from item.holding([wrapped], item.is_pass)
        if not is_framework and wrapped is None:
            if item.is_pass:
                self._enter(file, function.__module__)
            elif self._is_adopted(item, file, function.__module__, _takes_graph(function)):
                self._owned.settle_in(file)
        if is_framework or not self._is_followed(item, file, _takes_graph(function)):
            # A decorator or `register_replacement` keeps the user's function in its closure.
            kept = [each for each in held.values() if _is(each, FunctionType | MethodType | functools.partial)]
            yield from item.holding(kept, item.is_pass and wrapped is None)
        elif function not in self._functions and len(self._functions) >= _MOST_FUNCTIONS:
            self._found.is_cut_short = True
        elif function not in self._functions:
            self._functions.add(function)
            self._found.words.add(function.__name__)
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            yield from (_Item(each, origin=file) for each in defaults)
            yield from self.code(code, ChainMap(held, function.__globals__))

    def _when_named(self, name: str, item: _Item) -> Iterator[_Item]:
        if name in self._named:
            yield item
        else:
            self._unnamed.setdefault(name, []).append(item)

    def _is_framework(self, kind: type) -> bool:
        scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        return ownership.is_framework_class(kind) or ownership.framework_names(scope) == ("",)

    def _class(self, item: _Item) -> Iterator[_Item]:
        kind = item.value
        files = {base: _file_of_class(base) for base in kind.__mro__}
        written = [
            base for base, file in files.items() if ownership.may_hold_pass(file) and not self._is_framework(base)
        ]
        if kind not in written:
            return
        if item.is_pass:
            self._enter(files[kind], kind.__module__)
        elif self._is_adopted(item, files[kind], kind.__module__, issubclass(kind, PassBase)):
            self._owned.settle_in(files[kind])
        if not self._is_followed(item, files[kind], issubclass(kind, PassBase)):
            return
        is_in_torch = ownership.is_in_torch
        bases = [base for base in written if self._owned.is_own(files[base]) or not is_in_torch(files[base])]
        # What these define is called by code that is not read: `call_operator`, say.
        hooks = {"apply", "is_applicable", *(name for base in files if base not in bases for name in vars(base))}
        hidden: set[str] = set()
        for base in bases:
            file = files[base]
            if item.is_pass and not self._owned.is_own(file) and any(map(_is_graph_method, vars(base).values())):
                self._owned.settle_in(file)
            for name, value in vars(base).items():
                if name in _NEVER_RUN or name in hidden or _is_abstract(value):
                    continue
                member, is_special = _Item(value, origin=file), name.startswith("__")
                if is_special and not _is(value, FunctionType):
                    continue
                is_whole = item.is_pass and base is kind
                yield from [member] if is_whole or is_special or name in hooks else self._when_named(name, member)
                if "super" not in getattr(getattr(value, "__code__", None), "co_names", ("super",)):
                    hidden.add(name)

    def _instance(self, item: _Item) -> Iterator[_Item]:
        value, kind = item.value, type(item.value)
        file = _file_of_class(kind)
        attributes: dict[str, Any] = {}
        with contextlib.suppress(AttributeError):
            attributes = dict(object.__getattribute__(value, "__dict__"))
        if _is(value, PatternExpr) or (item.is_pass and ownership.is_ours(file)):
            yield from item.holding(attributes.values(), item.is_pass and not _is(value, PatternExpr))
            return
        if _is(value, PassManager | pass_manager.PassManager):
            yield from item.holding(attributes.get("passes") or (), item.is_pass)
        if not ownership.may_hold_pass(file) or self._is_framework(kind):
            return
        yield from self._class(replace(item, value=kind))
        for name, held in attributes.items() if self._is_followed(item, file) else ():
            member = _Item(held, origin=file)
            yield from [member] if self._owned.is_own(file) else self._when_named(name, member)


def _python_op(function: Any) -> str | None:
    if getattr(function, "__objclass__", None) is torch._C.TensorBase:
        return f"Tensor.{function.__name__}"
    spelled = spelling(function)
    return spelled if spelled and spelled.startswith(("torch.", "F.", "operator.")) else None


def _is_abstract(member: Any) -> bool:
    return _is(member, FunctionType | property) and getattr(member, "__isabstractmethod__", False)


def _is_graph_method(member: Any) -> bool:
    return _is(member, FunctionType) and _takes_graph(member)


def read_dictionary(passes: Iterable[Any]) -> Dictionary:
    """Each is a function, an instance, or a class that has not been constructed."""
    found = Dictionary()
    for each in passes:
        _Reader(found).read([_Item(each, is_pass=True)])
    return found
