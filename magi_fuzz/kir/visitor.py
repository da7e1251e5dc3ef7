"""Walks a kernel's statements in order, keeping track of where it is."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from magi_fuzz.kir.kernel import Kernel
from magi_fuzz.kir.nodes import Assign, ForLoop, IfThenElse, Let, Scope, Statement, Store
from magi_fuzz.kir.traversal import statements

_HANDLERS = {
    Let: "visit_let",
    Assign: "visit_assign",
    Store: "visit_store",
    ForLoop: "visit_for_loop",
    IfThenElse: "visit_if_then_else",
}
ScopeView = TypeVar("ScopeView", bound=Sequence[Statement])


class _Walker(Generic[ScopeView]):
    def __init__(self) -> None:
        # Outermost first. `owners[i]` holds `scopes[i]`; at the top level all three are empty.
        self.loops: list[ForLoop] = []
        self.scopes: list[ScopeView] = []
        self.owners: list[ForLoop | IfThenElse] = []

    def _view(self, scope: Scope) -> Any:
        return scope

    def walk(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.loops, self.scopes, self.owners = [], [], []
        for statement in tuple(kernel.body):
            self.visit(statement)

    def visit(self, statement: Statement) -> None:
        getattr(self, _HANDLERS[type(statement)])(statement)

    def visit_let(self, statement: Let) -> None:
        pass

    def visit_assign(self, statement: Assign) -> None:
        pass

    def visit_store(self, statement: Store) -> None:
        pass

    def visit_for_loop(self, loop: ForLoop) -> None:
        """Walks the body. An override calls this to descend."""
        self.loops.append(loop)
        self._descend(loop, loop.body)
        self.loops.pop()

    def visit_if_then_else(self, branch: IfThenElse) -> None:
        """Walks both bodies. An override calls this to descend."""
        self._descend(branch, branch.then_body)
        self._descend(branch, branch.else_body)

    def _descend(self, owner: ForLoop | IfThenElse, scope: Scope) -> None:
        self.owners.append(owner)
        self.scopes.append(self._view(scope))
        for statement in tuple(scope):
            self.visit(statement)
        self.scopes.pop()
        self.owners.pop()


class Visitor(_Walker[Scope]):
    """A handler may edit scopes: the walk goes on over each scope as it stood when the walk entered it."""

    @property
    def scope(self) -> Scope:
        """The scope of the statement being visited."""
        return self.scopes[-1] if self.scopes else self.kernel.body

    @property
    def outer_scope(self) -> Scope:
        """The scope of the statement that owns `scope`."""
        return [self.kernel.body, *self.scopes][-2]


class ReadOnlyVisitor(_Walker[tuple[Statement, ...]]):
    """Its scopes are tuples. If a handler edits the kernel some other way, that is undone and `walk` raises."""

    def _view(self, scope: Scope) -> tuple[Statement, ...]:
        return tuple(scope)

    def walk(self, kernel: Kernel) -> None:
        scopes = [kernel.body, *(getattr(each, name) for each in statements(kernel.body) for name in each.SCOPES)]
        saved = list(map(tuple, scopes))
        edited = False
        try:
            super().walk(kernel)
        finally:
            for scope, before in zip(scopes, saved, strict=True):
                edited |= len(scope) != len(before) or not all(map(operator.is_, scope, before))
                scope[:] = before
        if edited:
            raise TypeError(f"{type(self).__name__} is a read-only visitor, but it edited a scope")
