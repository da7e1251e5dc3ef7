"""dead-store-remove: stores that are overwritten unread, locals that nothing reads, and scopes that do nothing."""

from magi_fuzz.kir import Assign, ForLoop, IfThenElse, Kernel, Let, ReadOnlyVisitor, Statement, Store, Unary
from magi_fuzz.kir.traversal import names_read, names_written, statements
from magi_fuzz.passes.kernel.base import KernelPass


class _Reads(ReadOnlyVisitor):
    """The names that are read, other than by an accumulator's own updates."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def visit(self, statement: Statement) -> None:
        self.names |= names_read(statement) - ({statement.var.name} if isinstance(statement, Assign) else set())
        super().visit(statement)


class DeadStoreRemove(KernelPass):
    def walk(self, kernel: Kernel) -> None:
        reads = _Reads()
        reads.walk(kernel)
        self.read = reads.names
        super().walk(kernel)

    def visit_let(self, statement: Let | Assign) -> None:
        if statement.var.name not in self.read:
            self.remove(statement)

    visit_assign = visit_let

    def visit_store(self, store: Store) -> None:
        """y[i] = a; y[i] = b  ->  y[i] = b"""
        position = next(index for index, each in enumerate(self.scope) if each is store)
        for later in self.scope[position + 1 :]:
            if self.may_read(later, store):
                return
            if isinstance(later, Store) and self.covers(later, store):
                self.remove(store)
                return
            if self.may_move(later, store):
                return

    def may_read(self, later: Statement, store: Store) -> bool:
        return store.buffer.name in names_read(*statements([later]))

    def covers(self, later: Store, store: Store) -> bool:
        return (later.buffer, later.index) == (store.buffer, store.index) and later.mask in (None, store.mask)

    def may_move(self, later: Statement, store: Store) -> bool:
        """Whether the store's index or mask could have another value after `later`."""
        return bool(names_written([later]) & names_read(*filter(None, (store.index, store.mask))))

    def visit_for_loop(self, loop: ForLoop) -> None:
        if not loop.body or loop.constant_range == range(0):
            self.remove(loop)
        else:
            super().visit_for_loop(loop)

    def visit_if_then_else(self, branch: IfThenElse) -> None:
        """if c: pass else: f()  ->  if ~c: f()"""
        if branch.then_body:
            super().visit_if_then_else(branch)
        elif branch.else_body:
            self.replace(branch, IfThenElse(Unary("not", branch.condition), branch.else_body))
        else:
            self.remove(branch)
