"""Values from the pass's own comparisons, taken as it runs, as AFL++'s CmpLog does.

If it compares a 3 with a 64, and the program has a size or a literal of 3, the program is tried with 64 there.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from types import CodeType, FrameType
from typing import Any

import torch

from magi_fuzz.generators.choices import Choices, Rejected
from magi_fuzz.generators.resizing import resized, with_shape
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES, dtype_name
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.steps import Constant
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import definitions
from magi_fuzz.tuning import TUNING

# An operand is evaluated a second time, so it may call only these, and functions that only return such an operand.
_PURE = frozenset(
    {"len", "abs", "int", "float", "min", "max", "sum", "tuple", "list", "getattr", "isinstance", "prod"}
    | {"dim", "size", "numel", "stride", "storage_offset", "element_size", "get", "to_tensor"}
)
_PLAIN = (int, float, str, torch.dtype)
_LARGEST, _MOST_MEMBERS = 1 << 16, 8


def _is_pure(node: ast.AST, scope: dict[str, Any], depth: int = 0) -> bool:
    def is_harmless(call: ast.Call) -> bool:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        code = getattr(scope.get(name), "__code__", None) if isinstance(call.func, ast.Name) else None
        bodies = [getattr(each, "body", None) for each in definitions(code)] if code and not depth else []
        returns = [
            body[-1] for body in bodies if isinstance(body, list) and all(isinstance(s, ast.Expr) for s in body[:-1])
        ]
        return name in _PURE or any(_is_pure(each, scope, 1) for each in returns)

    parts = list(ast.walk(node))
    has_scope = any(isinstance(each, ast.NamedExpr | ast.Lambda | ast.comprehension | ast.Await) for each in parts)
    return not has_scope and all(is_harmless(each) for each in parts if isinstance(each, ast.Call))


def _compiled(node: ast.expr) -> CodeType:
    return compile(ast.Expression(node), "<comparison>", "eval")


def _operands(test: ast.Compare) -> list[ast.expr]:
    """Of `n % 8 == 0`, they are `n` and 8."""
    if isinstance(test.left, ast.BinOp) and isinstance(test.left.op, ast.Mod):
        return [test.left.left, test.left.right]
    return [test.left, *test.comparators]


def _members(value: Any) -> list[Any]:
    many = sorted(value, key=repr) if type(value) in (set, frozenset) else value
    items = list(many)[:_MOST_MEMBERS] if isinstance(many, list | tuple) else [value]
    return [each for each in items if type(each) in _PLAIN]


class ComparisonWatch(Coverage):
    """It takes no coverage, and leaves in `wishes` pairs of a value that was seen and one that it was compared with."""

    def __init__(self, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.wishes: list[tuple[Any, Any]] = []
        self._sites: dict[CodeType, dict[int, list[CodeType]]] = {}
        self._tries: Counter[tuple[Any, ...]] = Counter()

    def _sites_in(self, frame: FrameType) -> dict[int, list[CodeType]]:
        if (code := frame.f_code) not in self._sites:
            nodes = (node for function in definitions(code) for node in ast.walk(function))
            tests = {
                (each.lineno, each.end_lineno, each.col_offset, each.end_col_offset): each
                for each in nodes
                if isinstance(each, ast.Compare) and _is_pure(each, frame.f_globals)
            }
            self._sites[code] = {
                each.offset: list(map(_compiled, _operands(test)))
                for each in dis.get_instructions(code)
                if each.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP")
                if (test := tests.get(tuple(each.positions or ())))  # type: ignore[arg-type]
            }
        return self._sites[code]

    def _note(self, frame: FrameType, operands: list[CodeType]) -> None:
        with contextlib.suppress(Exception):  # the pass will meet the same error, or has a guard that this skips
            sides = [_members(eval(each, frame.f_globals, frame.f_locals)) for each in operands]
            for seen, wanted in ((a, b) for ours, theirs in permutations(sides, 2) for a in ours for b in theirs):
                key = frame.f_code, frame.f_lasti, wanted
                is_alike = type(seen) is type(wanted) or {type(seen), type(wanted)} == {int, float}
                if is_alike and seen != wanted and (seen, wanted) not in self.wishes:
                    self._tries[key] += 1
                    self.wishes += [(seen, wanted)] if self._tries[key] <= TUNING.tries_for_a_comparison else []

    def __enter__(self) -> None:
        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if id(frame.f_code) not in self.code or not (sites := self._sites_in(frame)):
                return None

            def on_instruction(frame: FrameType, event: str, argument: Any) -> Any:
                if event == "opcode" and frame.f_lasti in sites:
                    self._note(frame, sites[frame.f_lasti])
                return on_instruction

            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return on_instruction

        self._previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # or Python 3.12 reports no instructions
        sys.settrace(on_call)


def _with_inputs(program: Program, change: Any) -> Iterator[Program]:
    with contextlib.suppress(Rejected):
        call = {
            name: change(spec) if isinstance(spec, TensorInput) else spec for name, spec in program.calls[0].items()
        }
        yield from [replace(program, calls=(call,))] if call != program.calls[0] else []


def _with_literal(program: Program, seen: Any, wanted: Any) -> Program:
    steps = (step.map_leaves(lambda leaf: wanted if repr(leaf) == repr(seen) else leaf) for step in program.steps)
    return replace(program, steps=tuple(steps))


def _with_number(choices: Choices, program: Program, seen: int, wanted: int) -> Iterator[Program]:
    """As a size, as the last size alone, as a rank, and as a number of elements."""

    def shaped(fits: Any, shape: Any) -> Iterator[Program]:
        return _with_inputs(program, lambda spec: with_shape(choices, spec, shape(spec)) if fits(spec) else spec)

    for each in _with_inputs(program, functools.partial(resized, choices, sizes={seen: wanted})):
        yield from (each, _with_literal(each, seen, wanted))
    yield from shaped(lambda spec: spec.shape[-1:] == (seen,), lambda spec: (*spec.shape[:-1], wanted))
    yield from shaped(lambda spec: spec.shape[:1] == (seen,), lambda spec: (wanted, *spec.shape[1:]))
    if wanted < 6:
        yield from shaped(lambda spec: len(spec.shape) == seen, lambda spec: ((2,) * wanted + spec.shape)[seen:])
    rows = lambda spec: (math.ceil(wanted * spec.shape[0] / seen), *spec.shape[1:])  # noqa: E731
    yield from shaped(lambda spec: len(spec.shape) > 1 and spec.numel == seen > 0, rows)


def granting(choices: Choices, program: Program, seen: Any, wanted: Any) -> Iterator[list[Program]]:
    """For the wanted value and those beside it, ways to put it in place of the one that was seen."""
    if isinstance(seen, torch.dtype):
        old, new = dtype_name(seen), dtype_name(wanted)
        if new in DTYPES:
            cast = _with_literal(program, Constant(old), Constant(new))
            retyped = lambda spec: replace(spec, dtype=new, requires_grad=False) if spec.dtype == old else spec  # noqa: E731
            yield [*_with_inputs(cast, retyped), cast]
    elif type(wanted) is int and abs(wanted) <= _LARGEST:
        for number in (wanted, wanted + 1, wanted - 1)[: 3 if wanted > 4 else 1]:
            yield [_with_literal(program, seen, number)]
            yield list(_with_number(choices, program, seen, number)) if type(seen) is int and number > 0 else []
    else:
        yield [_with_literal(program, seen, wanted)]
