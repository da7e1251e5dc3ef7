"""Finds the guards in a pass's source, and puts a switch around each in the running code. No file is touched."""

from __future__ import annotations

import ast
import contextlib
import gc
import linecache
import re
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, cast

from magi_fuzz.guards.records import Forcing, Guard
from magi_fuzz.targets.conditions import only_leaves
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import nested_code

_SWITCH = "__magi_fuzz_guard__"
_LONGEST_TEXT = 200
_ASKS = re.compile(r"^_*(is|has|can|should|needs|all$|any$|callable$)")
_NOT_PER_GRAPH = ("__init__", "__post_init__", "__init_subclass__")


class Switchboard:
    """Sees the value of each guard as the pass runs, and may put another in its place."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        # For each file, the lines on which its instrumented functions begin.
        self.functions: dict[str, set[int]] = {}
        self.seen: set[tuple[int, bool]] = set()
        self._forced: tuple[int, bool] | None = None

    def __call__(self, number: int, value: Any) -> Any:
        try:
            truth = bool(value)
        except Exception:  # the pass will meet the same error, if it asks
            return value
        self.seen.add((number, truth))
        return not truth if self._forced == (number, not truth) else value

    @contextlib.contextmanager
    def forcing(self, forcing: Forcing | None) -> Iterator[None]:
        earlier, self._forced = self._forced, (self.guards.index(forcing.guard), forcing.value) if forcing else None
        try:
            yield
        finally:
            self._forced = earlier

    @property
    def has_overruled(self) -> bool:
        """Since `seen` was last cleared."""
        return self._forced is not None and (self._forced[0], not self._forced[1]) in self.seen

    def openings(self) -> list[Forcing]:
        return [
            Forcing(self.guards[at], not truth) for at, truth in self.seen if (not truth) in self.guards[at].permits
        ]


def _is_question(node: ast.expr) -> bool:
    """As against a value, as in `cached or computed`."""
    match node:
        case ast.BoolOp(values=values):
            return any(map(_is_question, values))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return bool(_ASKS.match(name))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def _leaves_early(body: list[ast.stmt]) -> bool:
    is_answer = len(body) == 1 and isinstance(body[0], ast.Return) and isinstance(body[0].value, ast.Constant)
    return is_answer or only_leaves(body)


class _Instrumenter(ast.NodeTransformer):
    """Of the functions that begin on these lines."""

    def __init__(self, file: str, source: str, first_lines: set[int], board: Switchboard) -> None:
        self._file, self._source, self._first_lines, self._board = file, source, first_lines, board
        self._functions: list[str] = []

    def _in_function(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        name = getattr(node, "name", self._functions[-1] if self._functions else "lambda")
        self._functions.append(name if start in self._first_lines and name not in _NOT_PER_GRAPH else "")
        self.generic_visit(node)
        self._functions.pop()
        return node

    visit_FunctionDef = visit_Lambda = _in_function

    def _switched(self, test: ast.expr, permits: tuple[bool, ...]) -> ast.expr:
        match test:
            case _ if not (self._functions and self._functions[-1]) or isinstance(test, ast.Constant):
                return test
            case ast.BoolOp():
                test.values = [self._switched(each, permits) for each in test.values]
                return test
            case ast.UnaryOp(ast.Not(), ast.BoolOp() as inner):
                test.operand = self._switched(inner, tuple(not each for each in permits))
                return test
        text = textwrap.shorten(ast.get_source_segment(self._source, test) or "", _LONGEST_TEXT, placeholder=" ...")
        guard = Guard(self._file, test.lineno, test.col_offset, text, self._functions[-1], permits)
        self._board.guards += [] if guard in self._board.guards else [guard]
        number = ast.Constant(self._board.guards.index(guard))
        call = ast.Call(ast.Name(_SWITCH, ast.Load()), [number, self.visit(test)], [])
        return ast.fix_missing_locations(ast.copy_location(call, test))

    def _with_test(self, node: Any, permits: tuple[bool, ...]) -> ast.AST:
        test, node.test = node.test, ast.Constant(True)
        self.generic_visit(node)
        node.test = self._switched(test, permits) if permits else test
        return cast("ast.AST", node)

    def visit_If(self, node: ast.If) -> ast.AST:
        if isinstance(node.body[-1], ast.Raise):  # it matters only where the pass fails already
            return self._with_test(node, ())
        if _leaves_early(node.body):
            return self._with_test(node, (False,))
        return self._with_test(node, (True,) if node.orelse and _leaves_early(node.orelse) else (True, False))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._with_test(node, (True, False))

    def visit_While(self, node: ast.While) -> ast.AST:
        return self._with_test(node, (True,) if isinstance(node.test, ast.BoolOp) else ())

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        tests, node.ifs = node.ifs, []
        self.generic_visit(node)
        node.ifs = [self._switched(each, (True, False)) for each in tests]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        test, node.guard = node.guard, None
        self.generic_visit(node)
        node.guard = test and self._switched(test, (True,))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """As in `return a and b`. To force an operand off is to leave it out."""
        return self._switched(node, (isinstance(node.op, ast.And),)) if _is_question(node) else self.generic_visit(node)


def _place(code: CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_qualname, code.co_firstlineno


def instrument(dictionary: Dictionary, board: Switchboard) -> tuple[Guard, ...]:
    """For the rest of this process's life. The pass does just what it did, on the same lines."""
    replacements: dict[tuple[str, str, int], list[CodeType]] = {}
    own = [code for code in dictionary.code if dictionary.ownership.is_own(code.co_filename)]
    for file in sorted({code.co_filename for code in own}):
        source = "".join(linecache.getlines(file))
        # Another target may have had its share of the file instrumented already.
        first_lines = board.functions.setdefault(file, set())
        first_lines.update(code.co_firstlineno for code in own if code.co_filename == file)
        tree = _Instrumenter(file, source, first_lines, board).visit(ast.parse(source, file))
        for code in nested_code(compile(tree, file, "exec", dont_inherit=True)):
            replacements.setdefault(_place(code), []).append(code)
    gc.unfreeze()  # or the functions that the fork server imported would not be listed
    for function in [each for each in gc.get_objects() if type(each) is FunctionType]:
        # Two lambdas on one line cannot be told apart, and are left as they are.
        match replacements.get(_place(function.__code__)):
            case [code] if code.co_freevars == function.__code__.co_freevars:
                function.__globals__[_SWITCH], function.__code__ = board, code
    gc.freeze()
    return tuple(each for each in board.guards if any(each.file == code.co_filename for code in own))
