"""A visitor that changes nothing while it walks: handlers register changes, and all are applied afterwards."""

from __future__ import annotations

from typing import NamedTuple

from magi_fuzz.kir.kernel import Kernel
from magi_fuzz.kir.nodes import Scope, Statement
from magi_fuzz.kir.printer import Printer
from magi_fuzz.kir.visitor import Visitor


class MutationError(Exception):
    """A registered change does not fit the kernel, which is left as it was."""


class _Change(NamedTuple):
    verb: str
    scope: Scope
    reference: Statement | None
    new: tuple[Statement, ...]


def _edit(draft: Scope, change: _Change) -> None:
    if change.reference is None:
        if draft or not change.verb.startswith("insert"):
            raise MutationError(f"cannot {change.verb} None: it stands only for an empty scope, in an insertion")
        draft += change.new
        return
    at = next((index for index, statement in enumerate(draft) if statement is change.reference), None)
    if at is None:
        twin = ", though an equal statement is" if change.reference in draft else ""
        heading = Printer().heading(change.reference)
        raise MutationError(f"cannot {change.verb} `{heading}`: it is not in its scope{twin}")
    start, stop = {"insert before": (at, at), "insert after": (at + 1, at + 1)}.get(change.verb, (at, at + 1))
    draft[start:stop] = change.new


class Mutator(Visitor):
    """A change is made in `scope`, by default that of the statement being visited. The top level is `kernel.body`."""

    def __init__(self) -> None:
        super().__init__()
        self.insertions: list[_Change] = []
        self.replacements: list[_Change] = []
        self.removals: list[_Change] = []

    def insert_before(self, reference: Statement | None, new: Statement, scope: Scope | None = None) -> None:
        self._register(self.insertions, "insert before", scope, reference, new)

    def insert_after(self, reference: Statement | None, new: Statement, scope: Scope | None = None) -> None:
        self._register(self.insertions, "insert after", scope, reference, new)

    def replace(self, reference: Statement, new: Statement, scope: Scope | None = None) -> None:
        self._register(self.replacements, "replace", scope, reference, new)

    def remove(self, reference: Statement, scope: Scope | None = None) -> None:
        self._register(self.removals, "remove", scope, reference)

    def _register(
        self, queue: list[_Change], verb: str, scope: Scope | None, reference: Statement | None, *new: Statement
    ) -> None:
        if scope is None and not hasattr(self, "kernel"):
            raise MutationError(f"cannot {verb} a statement before a walk without naming its scope")
        queue.append(_Change(verb, self.scope if scope is None else scope, reference, new))

    def clear(self) -> None:
        self.insertions, self.replacements, self.removals = [], [], []

    def apply(self, reverse_insertions: bool = False) -> bool:
        """Makes the insertions, then the replacements, then the removals, and says whether there were any.

        An insertion goes right beside its reference, so of two after one statement, the later ends up first. The queues
        are cleared even if this raises MutationError.
        """
        changes = [*self.insertions[:: -1 if reverse_insertions else 1], *self.replacements, *self.removals]
        self.clear()
        drafts = {id(change.scope): (change.scope, list(change.scope)) for change in changes}
        for change in changes:
            _edit(drafts[id(change.scope)][1], change)
        for scope, draft in drafts.values():
            scope[:] = draft
        return bool(changes)

    def mutate(self, kernel: Kernel, reverse_insertions: bool = False) -> bool:
        """Walks, then applies."""
        try:
            self.walk(kernel)
        except BaseException:
            self.clear()
            raise
        return self.apply(reverse_insertions)

    def __call__(self, kernel: Kernel) -> None:
        """As a pass, which rewrites in place."""
        self.mutate(kernel)
