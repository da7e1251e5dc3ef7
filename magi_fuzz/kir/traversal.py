"""Looking through statements and expressions, and copying them with changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.nodes import Assign, Expression, ForLoop, Let, Load, Scope, Statement, Store, Var

Node = TypeVar("Node", bound=Expression | Statement)


def operands(node: Expression | Statement) -> list[Expression]:
    return [found for name in node.OPERANDS if (found := getattr(node, name)) is not None]


def statements(scope: Iterable[Statement]) -> Iterator[Statement]:
    """In order, with the nested ones, each after the statement that owns it."""
    for statement in scope:
        yield statement
        for name in statement.SCOPES:
            yield from statements(getattr(statement, name))


def expressions(*roots: Expression | Statement) -> list[Expression]:
    """Every expression in these, at any depth, but not those in a statement's scopes."""
    found: list[Any] = []
    for root in roots:
        found += operands(root) if isinstance(root, Statement) else [root]
    for expression in found:
        if expression.OPERANDS:
            found += operands(expression)
    return found


def names_read(*roots: Expression | Statement) -> set[str]:
    """The variables that these use, and the buffers that they load from."""
    reads = (each for each in expressions(*roots) if isinstance(each, Var | Load))
    return {each.name if isinstance(each, Var) else each.buffer.name for each in reads}


def names_written(scope: Iterable[Statement]) -> set[str]:
    """The variables that are declared or assigned, and the buffers that are stored to, at any depth."""
    writes = (each for each in statements(scope) if isinstance(each, Let | Assign | ForLoop | Store))
    return {each.buffer.name if isinstance(each, Store) else each.var.name for each in writes}


def node_names(kernel: Kernel) -> frozenset[str]:
    """The sorts of node that it holds, and their ops."""
    found = list(statements(kernel.body))
    return frozenset(getattr(node, "op", type(node).__name__) for node in (*found, *expressions(*found)))


def with_operands(node: Node, change: Callable[[Expression], Expression]) -> Node:
    changed: dict[str, Any] = {
        name: new
        for name in node.OPERANDS
        if (old := getattr(node, name)) is not None and (new := change(old)) is not old
    }
    return replace(node, **changed) if changed else node


def substitute(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """With an expression in place of each variable that `values` names."""
    if isinstance(expression, Var):
        return values.get(expression.name, expression)
    return with_operands(expression, lambda operand: substitute(operand, values)) if expression.OPERANDS else expression


class Names:
    """Gives variables whose names a kernel does not use yet."""

    def __init__(self, kernel: Kernel) -> None:
        self._taken = {parameter.name for parameter in kernel.parameters} | names_written(kernel.body)
        self._numbers = count(1)

    def fresh(self, like: Var) -> Var:
        stem = like.name.partition("_")[0]
        name = next(name for number in self._numbers if (name := f"{stem}_{number}") not in self._taken)
        return Var(name, like.type)


class _PlainNames(Names):
    def __init__(self, kernel: Kernel) -> None:
        self._taken = {parameter.name for parameter in kernel.parameters}
        self._indices = {each.var.name for each in statements(kernel.body) if isinstance(each, ForLoop)}

    def fresh(self, like: Var) -> Var:
        letters = "ijk" if like.name in self._indices else "abcdefgh"
        names = (f"{letter}{number or ''}" for number in count() for letter in letters)
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return Var(name, like.type)


def clone(scope: Iterable[Statement], names: Names | None = None, values: Mapping[str, Expression] = {}) -> Scope:
    """New statements, with `values` substituted. Given `names`, what they declare is renamed as well."""
    known, copies = dict(values), []
    for statement in scope:
        changes: dict[str, Any] = {}
        for name in statement.OPERANDS if known else ():
            if (operand := getattr(statement, name)) is not None:
                changes[name] = substitute(operand, known)
        if names and isinstance(statement, Let | ForLoop):
            known[statement.var.name] = names.fresh(statement.var)
        if isinstance(statement, Let | ForLoop | Assign):
            changes["var"] = known.get(statement.var.name, statement.var)
        for name in statement.SCOPES:
            changes[name] = clone(getattr(statement, name), names, known)
        copies.append(replace(statement, **changes))
    return copies


def copy_kernel(kernel: Kernel) -> Kernel:
    return Kernel(kernel.parameters, kernel.block, clone(kernel.body))


def with_plain_names(kernel: Kernel) -> Kernel:
    """Locals become a, b, c, ... and indices i, j, k, ..., in order."""
    return Kernel(kernel.parameters, kernel.block, clone(kernel.body, _PlainNames(kernel)))


def without_unused_parameters(launch: Launch) -> Launch:
    kernel = launch.kernel
    used = names_read(*statements(kernel.body)) | names_written(kernel.body)
    parameters = tuple(parameter for parameter in kernel.parameters if parameter.name in used)
    arguments = {parameter.name: launch.arguments[parameter.name] for parameter in parameters}
    return Launch(Kernel(parameters, kernel.block, kernel.body), launch.grid, arguments)
