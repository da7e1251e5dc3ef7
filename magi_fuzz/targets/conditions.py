"""The conditions at which a pass gave up: those that it reached, and that always kept it from the code beyond."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import definitions
from magi_fuzz.targets.reached import Condition

_MOST_CONDITIONS, _LONGEST_TEXT = 3, 200
_NEVER, _ALWAYS, _EMPTY, _UNMATCHED = "is never true", "is always true", "is always empty", "matches no case"
# What a pass returns to leave a node or a graph alone.
_AS_IT_WAS = re.compile(r"(?!True)\w+|super\(\)\.\w+\([\w, ]*\)|PassResult\(\w+, (modified=)?False\)")
# The line and column at which an instruction's source begins, and those at which it ends.
_Span = tuple[tuple[int, int], tuple[int, int]]


class _CountingSet(set[int]):
    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()

    def add(self, feature: int) -> None:
        self.counts[feature] += 1


def only_leaves(body: list[ast.stmt]) -> bool:
    """A guard that never turns a node away is no obstacle."""
    match body:
        case [*_, ast.Continue() | ast.Break() | ast.Raise() | ast.Pass()] if all(map(_is_remark, body[:-1])):
            return True
        case [*_, ast.Return(value)] if all(map(_is_remark, body[:-1])):
            return value is None or bool(_AS_IT_WAS.fullmatch(ast.unparse(value)))
    return False


def _is_remark(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and any(word in ast.unparse(statement) for word in ("log", "print", "warn"))


def _is_consequence(test: ast.expr) -> bool:
    """As `if changed:` and `for node in found:` are, which only show that something earlier came to nothing."""
    attributes = {node.attr for node in ast.walk(test) if isinstance(node, ast.Attribute)}
    calls = {node.func.id for node in ast.walk(test) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    return attributes <= {"items", "values"} and calls <= {"len", "list", "reversed", "sorted", "enumerate"}


class _File:
    def __init__(self) -> None:
        # How often each ran, in the order in which they first did.
        self.counts: Counter[_Span] = Counter()
        self.first: dict[_Span, int] = {}
        self.functions: dict[ast.AST, None] = {}

    def spans_in(self, node: Any) -> list[_Span]:
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return [span for span in self.counts if start <= span[0] and span[1] <= end]

    def _ran(self, nodes: list[Any]) -> bool:
        return any(map(self.spans_in, nodes))

    def _deciding(self, test: ast.expr, outcome: str) -> tuple[ast.expr, str]:
        """Of `a and b and c` that is never true, the last operand that was reached."""
        match test:
            case ast.BoolOp(operator, values) if isinstance(operator, ast.And) == (outcome == _NEVER):
                return self._deciding([values[0], *filter(self.spans_in, values)][-1], outcome)
            case ast.UnaryOp(ast.Not(), operand):
                return self._deciding(operand, _ALWAYS if outcome == _NEVER else _NEVER)
        return test, outcome

    def _obstacles_at(self, node: ast.AST, following: list[ast.stmt]) -> Iterator[tuple[ast.expr, str]]:
        match node:
            case ast.If(test, body) | ast.While(test, body) if self._ran([test]) and not self._ran(body):
                if not only_leaves(body):
                    yield self._deciding(test, _NEVER)
            case ast.If(test, body, otherwise) if self._ran([test]):
                beyond = otherwise or following
                if beyond and not self._ran(beyond) and not only_leaves(beyond):
                    yield self._deciding(test, _ALWAYS)
            case ast.For(iter=items, body=body) if self._ran([items]) and not self._ran(body):
                if not isinstance(items, ast.ListComp):  # which has a condition of its own
                    yield items, _EMPTY
            case ast.Match(subject, cases) if self._ran([subject]):
                if not any(self._ran(case.body) for case in cases if not only_leaves(case.body)):
                    yield subject, _UNMATCHED
            case ast.Return(ast.BoolOp(ast.And(), values) as test) if self._ran(values) and not self._ran(values[-1:]):
                yield self._deciding(test, _NEVER)
            case ast.ListComp(made, [*_, last]) | ast.GeneratorExp(made, [*_, last]) | ast.SetComp(made, [*_, last]):
                if (tests := list(filter(self.spans_in, last.ifs))) and not self._ran([made]):
                    yield self._deciding(tests[-1], _NEVER)

    def obstacles(self) -> dict[ast.expr, str]:
        nodes = [node for function in self.functions for node in ast.walk(function)]
        blocks = [
            block for node in nodes for name in ("body", "orelse") if type(block := getattr(node, name, 0)) is list
        ]
        following = {statement: block[at + 1 :] for block in blocks for at, statement in enumerate(block)}
        return dict(found for node in nodes for found in self._obstacles_at(node, following.get(node, [])))


class ConditionWatch(Coverage):
    def __init__(self, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.features = self._counted = _CountingSet()

    def _files(self) -> dict[str, _File]:
        files: dict[str, _File] = {}
        for order, (feature, count) in enumerate(self._counted.counts.items()):
            code, offset = self.instruction(feature)
            place: Any = next(itertools.islice(code.co_positions(), offset // 2, None), (None,))
            if None in place or not self._dictionary.ownership.is_own(code.co_filename):
                continue
            file, span = files.setdefault(code.co_filename, _File()), ((place[0], place[2]), (place[1], place[3]))
            file.counts[span] += count
            if span not in file.first:
                file.first[span] = order
                file.functions |= dict.fromkeys(definitions(code))
        return files

    def conditions(self) -> tuple[Condition, ...]:
        """Those that the fewest nodes got as far as, in the order in which the pass came to them."""
        found = []
        for name, file in self._files().items():
            source = "".join(linecache.getlines(name))
            for test, outcome in file.obstacles().items():
                first = min(file.spans_in(test), key=file.first.__getitem__, default=None)
                text = textwrap.shorten(ast.get_source_segment(source, test) or "", _LONGEST_TEXT, placeholder=" ...")
                if first is not None:
                    condition = Condition(name, test.lineno, text, outcome)
                    found.append((_is_consequence(test), file.counts[first], file.first[first], condition))
        causes = [each for each in found if not each[0]] or found
        furthest = sorted(causes, key=lambda each: each[1:3])[:_MOST_CONDITIONS]
        return tuple(each[3] for each in sorted(furthest, key=lambda each: each[2]))
