"""loop-hoist: a local that is the same on every trip is computed once, before the loop."""

from magi_fuzz.kir.nodes import Assign, ForLoop, Let
from magi_fuzz.kir.traversal import names_read, names_written, statements
from magi_fuzz.passes.kernel.base import KernelPass, can_run_before


class LoopHoist(KernelPass):
    def visit_let(self, statement: Let) -> None:
        """for i in ...: let a = n * 2; f(a, i)  ->  let a = n * 2; for i in ...: f(a, i)"""
        loop = self.owners[-1] if self.owners else None
        if not isinstance(loop, ForLoop) or names_read(statement) & self.changed_by(loop):
            return
        if self.is_safe_before(statement, loop) and not self.is_accumulator(statement):
            self.insert_before(loop, statement, self.outer_scope)
            self.remove(statement)

    def changed_by(self, loop: ForLoop) -> set[str]:
        return names_written([loop])

    def is_safe_before(self, statement: Let, loop: ForLoop) -> bool:
        return can_run_before(statement.value, loop)

    def is_accumulator(self, statement: Let) -> bool:
        """Such a local starts afresh on each trip."""
        return any(isinstance(each, Assign) and each.var == statement.var for each in statements(self.scope))
