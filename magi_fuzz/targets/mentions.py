"""What a function's source names, and what it does with each thing: look for it, emit it, or just call it."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from types import CodeType, ModuleType
from typing import Any

from magi_fuzz.targets.ownership import is_op_class

# A longer collection of ops says what a pass tolerates or skips, more often than what it looks for.
LONGEST_SHORT_LIST = 10
# Functions whose arguments become a node, such as `call_function`, `call_operator` and `create_node`.
_EMITS = re.compile(r"^_*(call_|create_|insert_|emit)")
# Functions whose strings are keys or messages, and whose functions do arithmetic on sizes.
_PLAIN = re.compile(r"^(get|pop|setdefault|[gs]etattr|hasattr|print|warn|warning|info|debug|reduce|accumulate)$")
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_UNKNOWN = object()


class Use(Enum):
    MATCHED = auto()  # node.target == op, or anything else that may lead to that
    LISTED = auto()  # one of many in a collection
    EMITTED = auto()  # graph.call_function(op)
    CALLED = auto()  # op(x)
    TESTED = auto()  # isinstance(x, kind)
    PLAIN = auto()  # a key or a message


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=64)
def _parsed(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    found: dict[tuple[str, int], list[ast.AST]] = {}
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _FUNCTIONS):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def definitions(code: CodeType) -> list[ast.AST]:
    """None if its source is gone, and several for lambdas that share a line."""
    linecache.checkcache(code.co_filename)
    return _parsed("".join(linecache.getlines(code.co_filename))).get((code.co_name, code.co_firstlineno), [])


def _dotted(node: ast.AST) -> list[str] | None:
    if isinstance(node, ast.Attribute):
        return (head := _dotted(node.value)) and [*head, node.attr]
    return [node.id] if isinstance(node, ast.Name) else None


def _attribute(owner: Any, name: str) -> Any:
    """Only where that runs none of the pass's code. Namespaces of ops make their attributes on demand."""
    with contextlib.suppress(Exception):
        if type(owner) is ModuleType and name in vars(owner):
            return vars(owner)[name]
        if issubclass(type(owner), ModuleType) or ("Packet" in type(owner).__name__ and is_op_class(type(owner))):
            return getattr(owner, name)
        if issubclass(type(owner), type) and not inspect.isfunction(found := inspect.getattr_static(owner, name)):
            return found
    return _UNKNOWN


class Mentions:
    """Of one function, with those nested in it. `may_import` says which files may be imported in order to be read."""

    def __init__(self, code: CodeType, scope: Mapping[str, Any], may_import: Callable[[str], bool]) -> None:
        self._code, self._scope, self._may_import = code, scope, may_import
        self._locals = {name for each in nested_code(code) for name in (*each.co_varnames, *each.co_cellvars)}
        self._imported: dict[str, Any] = {}
        # Locals that stand for a dotted name, as after `aten = torch.ops.aten`.
        self._aliases: dict[str, list[list[str]]] = {}

    def __iter__(self) -> Iterator[tuple[Any, Use]]:
        if not (functions := definitions(self._code)):
            yield from self._without_source()
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                with contextlib.suppress(Exception):  # the pass will meet the same error, if it gets that far
                    self._import(node)
            elif alias := self._alias(node):
                self._aliases.setdefault(alias[0], []).append(alias[1])
        for function in functions:
            yield from self._visit(function, Use.MATCHED)

    def _without_source(self) -> Iterator[tuple[Any, Use]]:
        for code in nested_code(self._code):
            held = [*code.co_consts, *code.co_names, *(self._scope.get(name) for name in code.co_names)]
            yield from ((each, Use.MATCHED) for each in held)

    def _module(self, name: str, members: list[str]) -> ModuleType:
        top: Any = name in sys.modules or importlib.util.find_spec(name.partition(".")[0])
        if top is True or self._may_import(top.origin or os.path.join(*top.submodule_search_locations, "")):
            __import__(name, fromlist=members)
        return sys.modules[name]

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for each in node.names:
            if isinstance(node, ast.ImportFrom):
                name = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), self._scope.get("__package__")
                )
                self._imported[each.asname or each.name] = _attribute(self._module(name, [each.name]), each.name)
            else:
                module, top = self._module(each.name, []), each.name.partition(".")[0]
                self._imported[each.asname or top] = module if each.asname else sys.modules[top]

    def _alias(self, node: ast.AST) -> tuple[str, list[str]] | None:
        match node:
            case ast.Assign([ast.Name(name)], value) if (parts := _dotted(value)) and parts[0] != name:
                return name, parts
        return None

    def _resolved(self, parts: list[str], through: tuple[str, ...] = ()) -> Iterator[Any]:
        head, *rest = parts
        if head in self._aliases and head not in through:
            for alias in self._aliases[head]:
                yield from self._resolved(alias + rest, (*through, head))
            return
        value = self._imported.get(head, _UNKNOWN if head in self._locals else self._scope.get(head, _UNKNOWN))
        while rest and value is not _UNKNOWN and (inner := _attribute(value, rest[0])) is not _UNKNOWN:
            if issubclass(type(value), type):
                yield value
            value, rest = inner, rest[1:]
        if value is not _UNKNOWN and not issubclass(type(value), ModuleType):
            yield value
        elif "aten" in parts[:-1]:
            yield ".".join(parts)

    def _all(self, nodes: Any, use: Use) -> Iterator[tuple[Any, Use]]:
        for node in filter(None, nodes):
            yield from self._visit(node, use)

    def _call(self, node: ast.Call, use: Use) -> Iterator[tuple[Any, Use]]:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        arguments = [*node.args, *(each.value for each in node.keywords)]
        if isinstance(node.func, ast.Attribute):
            yield f".{name}", Use.CALLED
        if isinstance(node.func, ast.Attribute) and name in ("get", "keys", "items", "values"):
            yield from self._visit(node.func.value, Use.MATCHED)
        else:
            yield from self._visit(node.func, Use.CALLED)
        inner = Use.EMITTED if _EMITS.match(name) else Use.PLAIN if _PLAIN.match(name) else use
        yield from self._all(arguments, Use.TESTED if name in ("isinstance", "issubclass", "cast") else inner)

    def _visit(self, node: ast.AST, use: Use) -> Iterator[tuple[Any, Use]]:
        match node:
            case ast.Name() | ast.Attribute() if parts := _dotted(node):
                yield from ((value, use) for value in self._resolved(parts) if isinstance(node.ctx, ast.Load))
            case ast.Constant(value):
                yield value, use
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                yield -value, use
            case ast.Expr(ast.Constant()):
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from self._all([*node.args.defaults, *node.args.kw_defaults, *node.body], Use.MATCHED)
            case ast.Call():
                yield from self._call(node, Use.MATCHED if use is Use.CALLED else use)
            case ast.Assign() if self._alias(node):
                pass
            case ast.Assign(targets, value):
                retargets = any(getattr(each, "attr", "") == "target" for side in targets for each in ast.walk(side))
                yield from self._visit(value, Use.EMITTED if retargets else use)
                yield from self._all(targets, Use.PLAIN)
            case ast.AnnAssign():
                yield from self._all([node.value], use)
            case ast.Compare() | ast.comprehension():
                yield from self._all(ast.iter_child_nodes(node), Use.MATCHED)
            case ast.Subscript(value, key):
                yield from self._visit(value, Use.MATCHED)
                yield from self._visit(key, Use.PLAIN if isinstance(key, ast.Constant) else Use.MATCHED)
            case ast.Raise() | ast.JoinedStr():
                yield from self._all(ast.iter_child_nodes(node), Use.PLAIN)
            case ast.Assert():
                yield from self._visit(node.test, use)
                yield from self._all([node.msg], Use.PLAIN)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                yield from self._all(items, among(len(items), use))
            case ast.Dict(keys, values):
                # From an op, a table leads to what replaces it.
                for old, item in zip(keys, values, strict=True):
                    yield from self._all([old], among(len(keys), use))
                    yield from self._visit(
                        item, Use.EMITTED if isinstance(old, ast.Attribute) else among(len(keys), use)
                    )
            case ast.BinOp(left, operator, right):
                yield f".{_OPERATORS.get(type(operator), '')}", Use.CALLED
                yield from self._all([left, right], use)
            case _:
                yield from self._all(ast.iter_child_nodes(node), use)


def among(count: int, use: Use) -> Use:
    """The use of each item of a collection."""
    if use in (Use.MATCHED, Use.CALLED):
        return Use.LISTED if count > LONGEST_SHORT_LIST else Use.MATCHED
    return use
