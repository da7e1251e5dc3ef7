"""loop-unswitch: a branch that goes the same way on every trip is taken once, around two copies of the loop."""

from dataclasses import replace

from magi_fuzz.kir import ForLoop, IfThenElse, Kernel, Scope
from magi_fuzz.kir.traversal import Names, clone, names_read, names_written
from magi_fuzz.passes.kernel.base import KernelPass, can_run_before


class LoopUnswitch(KernelPass):
    # Each round can double the kernel, so a call makes one.
    idempotent = False

    def walk(self, kernel: Kernel) -> None:
        self.names = Names(kernel)
        super().walk(kernel)

    def visit_for_loop(self, loop: ForLoop) -> None:
        """for i in ...: if c: f(i) else: g(i)  ->  if c: for i in ...: f(i) else: for i in ...: g(i)"""
        for position, branch in enumerate(loop.body):
            if isinstance(branch, IfThenElse) and self.is_invariant(branch, loop):
                self.replace(loop, self.switched(loop, position, branch))
                return
        super().visit_for_loop(loop)

    def is_invariant(self, branch: IfThenElse, loop: ForLoop) -> bool:
        return not names_read(branch) & names_written([loop]) and can_run_before(branch.condition, loop)

    def switched(self, loop: ForLoop, position: int, branch: IfThenElse) -> IfThenElse:
        def taking(side: Scope) -> Scope:
            return clone([replace(loop, body=[*loop.body[:position], *side, *loop.body[position + 1 :]])], self.names)

        return IfThenElse(branch.condition, taking(branch.then_body), taking(branch.else_body))
