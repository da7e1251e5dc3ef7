"""Reductions over a kernel and its launch, and what "simpler" means for them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from magi_fuzz.domains.domain import Rules
from magi_fuzz.kir import InvalidKernel, KernelFault, Launch, clone, expressions, nodes, run, statements
from magi_fuzz.kir.nodes import Assign, Buffer, Const, Expression, ForLoop, Let, Load, Scope, Statement, Var
from magi_fuzz.kir.traversal import names_read, with_operands, with_plain_names, without_unused_parameters
from magi_fuzz.kir.verifier import verify_launch
from magi_fuzz.program.dtypes import DTYPE_INFO

_SIMPLEST = (0, 1, 2, -1, 3)
_DTYPE_ORDER = ("int32", "bool", "float32", "int64")
# Given a statement and those after it in its scope, what could stand in place of them all.
_Edit = Callable[[Statement, Scope], Iterable[Scope]]


def is_valid(launch: Launch) -> bool:
    try:
        verify_launch(launch)
        run(launch, strict=True)
    except (InvalidKernel, KernelFault):
        return False
    return True


def _number_cost(number: float) -> float:
    return _SIMPLEST.index(number) if number in _SIMPLEST else 5 + math.log2(1 + abs(number)) / 64


def _leaf_cost(node: Expression) -> float:
    return _number_cost(node.value) if isinstance(node, Const) else 0 if node.OPERANDS else 8


def complexity(launch: Launch) -> tuple[float, ...]:
    kernel, every = launch.kernel, list(statements(launch.kernel.body))
    inside = expressions(*every)
    data = [given if isinstance(given, tuple) else (given,) for given in launch.arguments.values()]
    return (
        len(every),
        len(inside),
        len(kernel.parameters),
        math.prod(launch.grid) + len(launch.grid),
        kernel.block,
        sum(_DTYPE_ORDER.index(node.type.dtype) + node.type.block for node in inside),
        sum(map(_leaf_cost, inside)) + sum(_number_cost(loop.step) for loop in every if isinstance(loop, ForLoop)),
        sum(map(len, data)),
        sum(_number_cost(value) for values in data for value in values),
    )


def renamed(launch: Launch) -> Launch:
    return replace(launch, kernel=with_plain_names(launch.kernel))


def _mended(scope: Scope, known: dict[str, Expression]) -> Scope:
    """Without what reads a name that is gone, and with each local of its value's type."""
    known, kept = dict(known), []
    for statement in scope:
        needed = names_read(statement) | ({statement.var.name} if isinstance(statement, Assign) else set())
        if not needed <= known.keys():
            continue
        (copy,) = clone([replace(statement, **{name: [] for name in statement.SCOPES})], values=known)  # type: ignore[arg-type]
        if isinstance(copy, Let):
            known[copy.var.name] = var = Var(copy.var.name, copy.value.type)
            copy = Let(var, copy.value)
        inner = known | {copy.var.name: copy.var} if isinstance(copy, ForLoop) else known
        for name in statement.SCOPES:
            getattr(copy, name).extend(_mended(getattr(statement, name), inner))
        kept.append(copy)
    return kept


def _with_body(launch: Launch, body: Scope) -> Launch:
    parameters: dict[str, Any] = {each.name: each for each in launch.kernel.parameters}
    return without_unused_parameters(replace(launch, kernel=replace(launch.kernel, body=_mended(body, parameters))))


def _scopes_after(scope: Scope, edit: _Edit) -> Iterator[Scope]:
    for at, statement in enumerate(scope):
        before, after = scope[:at], scope[at + 1 :]
        yield from (before + rest for rest in edit(statement, after))
        for name in statement.SCOPES:
            for inner in _scopes_after(getattr(statement, name), edit):
                yield [*before, replace(statement, **{name: inner}), *after]  # type: ignore[arg-type]


def _anywhere(edit: _Edit) -> Callable[[Launch], Iterator[Launch]]:
    return lambda launch: (_with_body(launch, body) for body in _scopes_after(launch.kernel.body, edit))


@_anywhere
def drop_statements(statement: Statement, after: Scope) -> Iterator[Scope]:
    """let a = f(); y[0] = a; g()  ->  g()"""
    yield from ([statement], after)


@_anywhere
def inline_branches(statement: Statement, after: Scope) -> Iterator[Scope]:
    """if c: f() else: g()  ->  f(), or g()"""
    if isinstance(statement, nodes.IfThenElse):
        yield from (statement.then_body + after, statement.else_body + after)
        yield [nodes.IfThenElse(nodes.Unary("not", statement.condition), statement.else_body), *after]


@_anywhere
def cut_trips(loop: Statement, after: Scope) -> Iterator[Scope]:
    """for i in range(a, b, 2): f(i)  ->  f(a), or for i in range(0, 2): f(i)"""
    if isinstance(loop, ForLoop):
        for index in (loop.start, Const(0), Const(1)):
            yield clone(loop.body, values={loop.var.name: index}) + after
        for stop in (*map(Const, range(6)), loop.stop, loop.start):
            yield [ForLoop(loop.var, Const(0), stop, loop.body), *after]


@_anywhere
def inline_locals(statement: Statement, after: Scope) -> Iterator[Scope]:
    """let a = f(); y[0] = a  ->  y[0] = f()"""
    if isinstance(statement, Let) and not any(
        isinstance(each, Assign) and each.var == statement.var for each in statements(after)
    ):
        yield clone(after, values={statement.var.name: statement.value})


def _simpler(node: Any) -> Iterator[Any]:
    """A statement or an expression, with one part of it simpler."""
    if not isinstance(node, Statement):
        dtype = node.type.dtype
        constants = [Const(DTYPE_INFO[dtype].kind(number), dtype) for number in _SIMPLEST]
        yield from constants
        yield from (inner for inner in expressions(node)[1:] if inner.type.dtype == dtype)
        yield from (nodes.Lanes(), *map(nodes.Splat, constants[:2])) if node.type.block else ()
    if getattr(node, "mask", None) is not None:
        yield Load(node.buffer, node.index) if isinstance(node, Load) else replace(node, mask=None)
    for name in node.OPERANDS:
        if (operand := getattr(node, name)) is not None:
            yield from (replace(node, **{name: simpler}) for simpler in _simpler(operand))


@_anywhere
def simplify_expressions(statement: Statement, after: Scope) -> Iterator[Scope]:
    """y[i + 1 if m] = f(a) * b  ->  y[i] = 1"""
    yield from ([simpler, *after] for simpler in _simpler(statement))


def _everywhere(launch: Launch, change: Callable[[Any], Any]) -> Launch:
    """`change` is given every node, after its operands."""

    def changed(node: Any) -> Any:
        scopes = {name: list(map(changed, getattr(node, name))) for name in node.SCOPES}
        return change(replace(with_operands(node, changed), **scopes))

    return _with_body(launch, list(map(changed, launch.kernel.body)))


def simplify_twins(launch: Launch) -> Iterator[Launch]:
    """y[n + 1] = a; y[n + 1] = b  ->  y[0] = a; y[0] = b"""
    for twin, count in Counter(expressions(*statements(launch.kernel.body))).items():
        for simpler in _simpler(twin) if count > 1 else ():
            yield _everywhere(launch, lambda node: simpler if node == twin else node)  # noqa: B023


def use_scalars(launch: Launch) -> Iterator[Launch]:
    """y[lanes] = splat(a)  ->  y[0] = a"""

    def scalar(node: Any) -> Any:
        is_lanes = isinstance(node, nodes.Lanes)
        return Const(0) if is_lanes else node.operand if isinstance(node, nodes.Splat | nodes.Reduce) else node

    yield _everywhere(launch, scalar)


def use_int32(launch: Launch) -> Iterator[Launch]:
    """y: float32[]; y[0] = float32(n) + 2.0  ->  y: int32[]; y[0] = n + 2"""

    def narrow(node: Any) -> Any:
        if isinstance(node, nodes.Cast) and "bool" not in (node.dtype, node.operand.type.dtype):
            return node.operand
        if isinstance(node, Load | nodes.Store):
            return replace(node, buffer=Buffer(node.buffer.name, "int32"))
        if isinstance(node, Const | nodes.Cast) and node.dtype != "bool":
            return Const(math.ceil(node.value)) if isinstance(node, Const) else replace(node, dtype="int32")
        return node

    kernel = launch.kernel
    parameters = tuple(Buffer(p.name, "int32") if isinstance(p, Buffer) else Var(p.name) for p in kernel.parameters)
    arguments = {
        name: tuple(map(math.ceil, given)) if isinstance(given, tuple) else math.ceil(given)
        for name, given in launch.arguments.items()
    }
    yield _everywhere(Launch(replace(kernel, parameters=parameters), launch.grid, arguments), narrow)


def shrink_launch(launch: Launch) -> Iterator[Launch]:
    """Fewer programs, and fewer lanes."""
    yield from (replace(launch, grid=grid) for grid in ((1,), (2,), launch.grid[:1]))
    for block in (1, 2, max(launch.kernel.block // 2, 1)):
        yield replace(launch, kernel=replace(launch.kernel, block=block))


def simplify_arguments(launch: Launch) -> Iterator[Launch]:
    """x = [5, -3, 7, 2]  ->  x = [1, 0]"""
    for name, given in launch.arguments.items():
        if given == ():
            continue
        numbers = list(map(type(given[0] if isinstance(given, tuple) else given), _SIMPLEST))
        options: list[Any] = numbers
        if isinstance(given, tuple):
            size = len(given)
            options = [given[:kept] for kept in (1, 2, size // 2, size - size // 8 - 1) if kept]
            options += [(number,) * size for number in numbers]
            options += [(*given[:at], number, *given[at + 1 :]) for at in range(min(size, 16)) for number in numbers]
        yield from (replace(launch, arguments={**launch.arguments, name: option}) for option in options)


_STRUCTURE = (drop_statements, inline_branches, cut_trips, inline_locals)
_DETAIL = (use_scalars, shrink_launch, use_int32, simplify_twins, simplify_expressions, simplify_arguments)
RULES = Rules(_STRUCTURE, _STRUCTURE, _STRUCTURE + _DETAIL, (), complexity, is_valid, renamed)
