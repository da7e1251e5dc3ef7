"""The built-in kernel passes, each with one fault."""

from dataclasses import replace

from magi_fuzz import kir
from magi_fuzz.passes import DeadStoreRemove, LoopHoist, LoopUnroll, LoopUnswitch


class HoistsLoadPastStore(LoopHoist):
    def changed_by(self, loop):
        return super().changed_by(loop) - {each.name for each in self.kernel.parameters}


class HoistsFromZeroTripLoop(LoopHoist):
    def is_safe_before(self, statement, loop):
        return True


class HoistsAccumulator(LoopHoist):
    def is_accumulator(self, statement):
        return False


class HoistsAboveItsOperand(LoopHoist):
    def changed_by(self, loop):
        return super().changed_by(loop) - {each.var.name for each in loop.body if isinstance(each, kir.Let)}


class DropsUnrollRemainder(LoopUnroll):
    def has_remainder(self, loop):
        return False


class RereadsBounds(LoopUnroll):
    def held(self, loop, value):
        return value


class SwapsBranches(LoopUnswitch):
    def switched(self, loop, position, branch):
        sound = super().switched(loop, position, branch)
        return replace(sound, then_body=sound.else_body, else_body=sound.then_body)


class UnswitchesVaryingCondition(LoopUnswitch):
    def is_invariant(self, branch, loop):
        declared = {each.var for each in kir.statements([loop]) if isinstance(each, kir.Let | kir.ForLoop)}
        return declared.isdisjoint(kir.expressions(branch))


class RemovesStoreThatIsRead(DeadStoreRemove):
    def may_read(self, later, store):
        return False


class IgnoresLaterMask(DeadStoreRemove):
    def covers(self, later, store):
        return (later.buffer, later.index) == (store.buffer, store.index)


class IgnoresMovedIndex(DeadStoreRemove):
    def may_move(self, later, store):
        return False


class KeepsStaleRemovals(LoopUnroll):
    def clear(self):
        self.insertions, self.replacements = [], []


FAULTY = [name for name, found in list(globals().items()) if getattr(found, "__module__", None) == __name__]
