"""loop-unroll: an innermost loop of few trips becomes straight code, and any other takes two trips at a time."""

from magi_fuzz.kir import Binary, Cast, Const, Expression, ForLoop, Kernel, Let, Names, Var, clone, statements
from magi_fuzz.passes.kernel.base import KernelPass

_MOST_COPIES = 4
_LARGEST_STEP = 2**29


class LoopUnroll(KernelPass):
    idempotent = False

    def walk(self, kernel: Kernel) -> None:
        self.names = Names(kernel)
        super().walk(kernel)

    def visit_for_loop(self, loop: ForLoop) -> None:
        indices = loop.constant_range
        if any(isinstance(inner, ForLoop) for inner in statements(loop.body)):
            super().visit_for_loop(loop)
        elif indices is not None and len(indices) <= _MOST_COPIES:
            self.unroll_fully(loop, indices)
        elif abs(loop.step) <= _LARGEST_STEP:
            self.unroll_in_pairs(loop)

    def unroll_fully(self, loop: ForLoop, indices: range) -> None:
        """for i in range(0, 2): f(i)  ->  f(0); f(1)"""
        for index in indices:
            for statement in clone(loop.body, self.names, {loop.var.name: Const(index)}):
                self.insert_before(loop, statement)
        self.remove(loop)

    def unroll_in_pairs(self, loop: ForLoop) -> None:
        """for i in range(a, b): f(i)  ->  for i in range(a, m, 2): f(i); f(i + 1)  and  for i in range(m, b): f(i)"""
        # The body may change what the bounds read.
        start, stop = (self.held(loop, bound) for bound in (loop.start, loop.stop))
        middle = self.held(loop, self.end_of_pairs(loop, start, stop))
        first = self.names.fresh(loop.var)
        pair = [
            statement
            for index in (first, Binary("add", first, Const(loop.step)))
            for statement in clone(loop.body, self.names, {loop.var.name: index})
        ]
        self.replace(loop, ForLoop(first, start, middle, pair, 2 * loop.step))
        if self.has_remainder(loop):
            self.insert_after(loop, ForLoop(loop.var, middle, stop, loop.body, loop.step))

    def has_remainder(self, loop: ForLoop) -> bool:
        return loop.constant_range is None or len(loop.constant_range) % 2 == 1

    def held(self, loop: ForLoop, value: Expression) -> Const | Var:
        if isinstance(value, Const):
            return value
        var = self.names.fresh(Var("bound"))
        self.insert_before(loop, Let(var, value))
        return var

    def end_of_pairs(self, loop: ForLoop, start: Expression, stop: Expression) -> Expression:
        if (indices := loop.constant_range) is not None:
            return Const(indices.start + len(indices) // 2 * 2 * loop.step)
        # In int64, since the distance between two int32 bounds may not fit.
        first, last = Cast(start, "int64"), Cast(stop, "int64")
        distance = Binary("sub", last, first) if loop.step > 0 else Binary("sub", first, last)
        rounded_up = Binary("add", Binary("max", distance, Const(0, "int64")), Const(abs(loop.step) - 1, "int64"))
        pairs = Binary("div", rounded_up, Const(2 * abs(loop.step), "int64"))
        return Cast(Binary("add", first, Binary("mul", pairs, Const(2 * loop.step, "int64"))), "int32")
