"""Statements, and the short runs of them that loop passes look for. Each has near-misses by chance."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from magi_fuzz.generators.kernels.values import Address, Values
from magi_fuzz.kir import Assign, Binary, Const, Expression, ForLoop, IfThenElse, Let, Scope, Store, Type, Var
from magi_fuzz.kir.nodes import INDEX

_DEEPEST = 3


class Writer:
    def __init__(self, values: Values) -> None:
        self.values, self.choices = values, values.choices
        self.locals: list[Var] = []
        self._numbers = itertools.count()
        self._depth = 0
        # The counters that loops around this point are stepping.
        self._indices: list[Var] = []

    def marks(self) -> tuple[int, int, int]:
        return len(self.locals), len(self.values.visible), len(self.values.counters)

    def forget_since(self, marks: tuple[int, int, int]) -> None:
        del self.locals[marks[0] :], self.values.visible[marks[1] :], self.values.counters[marks[2] :]

    @contextlib.contextmanager
    def _nested(self, index: Var | None = None) -> Iterator[None]:
        marks, outer = self.marks(), self._indices
        self._depth += 1
        if index is not None:
            self._indices = [*outer, index]
            self.values.visible.append(index)
            self.values.counters.append(index)
        yield
        self._depth, self._indices = self._depth - 1, outer
        self.forget_since(marks)

    def _without_index(self, make: Callable[[], Expression]) -> Expression:
        """Most often an expression that the innermost loop's index is no part of."""
        values, hidden = self.values, self._indices[-1:] if self.choices.chance(0.9) else []
        saved = values.visible, values.counters
        values.visible, values.counters = ([var for var in each if var not in hidden] for each in saved)
        made = make()
        values.visible, values.counters = saved
        return made

    def _any_type(self) -> Type:
        return Type("bool" if self.choices.chance(0.06) else self.values.dtype(), self.choices.chance(0.5))

    def _let(self, kind: Type, value: Expression) -> Let:
        var = Var(f"v{next(self._numbers)}", kind)
        self.locals.append(var)
        self.values.visible.append(var)
        return Let(var, value)

    def _address(self) -> Address:
        return self.values.address(self.choices.pick(self.values.writable), self.choices.chance(0.65))

    def _store(self, address: Address, value: Expression | None = None) -> Store:
        value = value or self.values.of(Type(address.buffer.dtype, address.block and self.choices.chance(0.8)), 2)
        return Store(address.buffer, address.index, value, address.mask)

    def observed(self, var: Var) -> Store:
        """A store that shows a local's value."""
        address = self.values.address(self.choices.pick(self.values.writable), var.type.block)
        return self._store(address, self.values.converted(var, var.type, Type(address.buffer.dtype, address.block)))

    def _update(self, var: Var) -> Assign:
        if self.choices.chance(0.2):
            return Assign(var, self.values.of(var.type, 1))
        if var.type == INDEX and self.choices.chance(0.4):
            return Assign(var, Binary("add", var, Const(1)))
        return Assign(var, self.values.combined(var, var.type, 1))

    def _held(self, probability: float) -> Scope:
        """Perhaps a local for later bounds and addresses to use. Unlike a parameter, it can change under them."""
        if not self.choices.chance(probability):
            return []
        held = self._let(INDEX, self.values.offset())
        self.values.counters.append(held.var)
        return [held]

    def let(self) -> Scope:
        if held := self._held(0.2):
            return held
        kind = self._any_type()
        return [self._let(kind, self.values.of(kind, 2))]

    def store(self) -> Scope:
        return [self._store(self._address())]

    def update(self) -> Scope:
        """Of a local, or of memory."""
        if self.locals and self.choices.chance(0.7):
            return [self._update(self.choices.pick(self.locals[-3:]))]
        address = self._address()
        kind = Type(address.buffer.dtype, address.block)
        return [self._store(address, self.values.combined(self.values.load(address), kind, 1))]

    def anything(self) -> Scope:
        sort = self.choices.below(20 if self._depth < _DEEPEST else 16)
        simple = self.store if sort < 6 else self.update if sort < 12 else self.let
        return (simple if sort < 16 else self.loop if sort < 18 else self.branch)()

    def _perhaps(self, probability: float) -> Scope:
        return self.anything() if self.choices.chance(probability) else []

    def _bounds(self) -> tuple[Expression, Expression, int]:
        choices = self.choices
        step = choices.pick((1, 1, 1, 1, 1, 2, 3, -1, -2))
        low = self.values.counter() if choices.chance(0.1) else Const(choices.pick((0, 0, 0, 0, 1, 2, -2)))
        high = Const(choices.pick((2, 3, 1, 0, 2, 3, 4, 5, 6, 7))) if choices.chance(0.5) else self.values.counter()
        high = self.values.offset() if choices.chance(0.15) else high
        return (low, high, step) if step > 0 else (high, low, step)

    def loop(self, core: Callable[[], Scope] | None = None) -> Scope:
        held = self._held(0.12)
        start, stop, step = self._bounds()
        index = Var(f"i{next(self._numbers)}")
        with self._nested(index):
            body = [*self._perhaps(0.25), *(core or self.anything)(), *self._perhaps(0.4)]
        return [*held, ForLoop(index, start, stop, body, step)]

    def branch(self, condition: Expression | None = None) -> Scope:
        condition = condition or self.values.of(Type("bool"), self.choices.below(2), varying=True)
        bodies = []
        for probability in (0.93, 0.5):
            with self._nested():
                bodies.append(self._perhaps(probability) + self._perhaps(0.15))
        return [IfThenElse(condition, *bodies)]

    def accumulation(self) -> Scope:
        """let a = ...; for ...: a = a + ...; then a is stored"""
        kind = self._any_type()
        first = self._let(kind, self.values.of(kind, 0))
        return [first, *self.loop(lambda: [self._update(first.var)]), self.observed(first.var)]

    def invariant_local(self) -> Scope:
        """for ...: let a = f(n); a is used"""

        def core() -> Scope:
            kind = self._any_type()
            depth = self.choices.pick((0, 0, 1, 1, 2))
            first = self._let(kind, self._without_index(lambda: self.values.of(kind, depth)))
            # A load is seldom invariant, so often there is also a local that surely is.
            scaled = Binary("mul", self._without_index(self.values.counter), self.values.constant("int32"))
            plain = [self._let(INDEX, scaled)] if self.choices.chance(0.35) else []
            return [first, *plain, *self._perhaps(0.25), self.observed(first.var)]

        return self.loop(core)

    def invariant_branch(self) -> Scope:
        """for ...: if f(n): ..."""
        return self.loop(lambda: self.branch(self._without_index(lambda: self.values.test(False, 1))))

    def overwrite(self) -> Scope:
        """y[i] = ...; y[i] = ..."""
        held = self._held(0.3)
        address = self._address()
        first, between = self._store(address), self._perhaps(0.5)
        if self.choices.chance(0.2):
            address = replace(address, mask=self.values.mask(address.block) if self.choices.chance(0.6) else None)
        return [*held, first, *between, self._store(address)]


# name: (motif, its weight in an ordinary kernel)
THEMES: dict[str, tuple[Callable[[Writer], Scope], int]] = {
    "statement": (Writer.anything, 10),
    "loop": (Writer.loop, 2),
    "branch": (Writer.branch, 2),
    "accumulation": (Writer.accumulation, 2),
    "invariant-local": (Writer.invariant_local, 1),
    "invariant-branch": (Writer.invariant_branch, 1),
    "overwrite": (Writer.overwrite, 1),
}
