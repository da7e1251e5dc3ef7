"""Expressions and addresses, from what is in scope."""

from __future__ import annotations

from dataclasses import dataclass

from magi_fuzz.generators.choices import Choices
from magi_fuzz.kir import Binary, Buffer, Cast, Const, Expression, Lanes, Load, ProgramId, Splat, Type, Var, nodes
from magi_fuzz.kir.nodes import COMPARISONS, INDEX, NUMBERS

# Past its block, each program's part of a buffer has this many elements, for offsets.
SLACK = 8
FLOATS = (1.0, 2.0, -1.0, 3.0, 0.0, -2.0, 0.5, 4.0, -3.0, 5.0)
INTEGERS = (1, 2, -1, 3, 0, -2, 4, 5, -3, 7)
_OPS = {
    "float32": ("add", "add", "sub", "mul", "min", "max"),
    "bool": ("and", "or", "xor"),
    **dict.fromkeys(("int32", "int64"), ("add", "add", "add", "sub", "mul", "mul", "min", "max", "and", "or", "xor")),
}


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    index: Expression
    mask: Expression | None
    block: bool


class Values:
    """A program stores only to its own part of a buffer in `writable`, and loads only from that part too."""

    def __init__(self, choices: Choices, buffers: list[Buffer], block: int, grid: tuple[int, ...]) -> None:
        self.choices, self.buffers, self.writable, self._block, self._grid = choices, buffers, buffers[1:], block, grid
        self.visible: list[Var] = []
        # The visible int32 scalars that are most often small.
        self.counters: list[Var] = []

    def dtype(self) -> str:
        return self.choices.pick(NUMBERS) if self.choices.chance(0.2) else self.choices.pick(self.buffers).dtype

    def constant(self, dtype: str) -> Const:
        pool = FLOATS if dtype == "float32" else (True, False) if dtype == "bool" else INTEGERS
        return Const(self.choices.pick(pool), dtype)

    def counter(self) -> Expression:
        """A small int32 scalar that is not known before the launch."""
        if self.counters and not self.choices.chance(0.15):
            return self.counters[-1] if self.choices.chance(0.4) else self.choices.pick(self.counters)
        return ProgramId(self.choices.below(len(self._grid)))

    def offset(self) -> Expression:
        """An int32 scalar that is most often below SLACK. One that is not is only kept where it never runs."""
        sort = self.choices.below(20)
        if sort < 6:
            return Const(sort // 2)
        if sort < 15:
            return self.counter()
        if sort < 17:
            return Binary("add" if sort == 15 else "sub", self.counter(), Const(1))
        if sort == 17 and (held := [var for var in self.visible if var.type == INDEX]):
            return self.choices.pick(held)
        return Binary("and", self.of(INDEX, 1), Const(SLACK - 1))

    def address(self, buffer: Buffer, block: bool) -> Address:
        choices, index = self.choices, self.offset()
        mask: Expression | None = None
        if choices.chance(0.15):
            index = Binary("mul", index, Const(self._block)) if block else Binary("mul", index, Const(3))
            index = Binary("add", index, Lanes()) if block else index
            size = Const(self._block + SLACK)
            mask = Binary("and", Binary("ge", index, Const(0)), Binary("lt", index, size))
        elif block:
            lanes = Binary("sub", Const(self._block - 1), Lanes()) if choices.chance(0.1) else Lanes()
            index = lanes if index == Const(0) else Binary("add", lanes, index)
        if mask is None and choices.chance(0.25):
            mask = self.mask(block)
        if buffer in self.writable:
            size = Const(self._block + SLACK)
            for axis, count in enumerate(self._grid):
                if count > 1:
                    index = Binary("add", Binary("mul", ProgramId(axis), size), index)
                    size = Const(size.value * count)
        return Address(buffer, Cast(index, "int64") if choices.chance(0.03) else index, mask, block)

    def mask(self, block: bool) -> Expression:
        return Binary("lt", Lanes(), self.counter()) if block and self.choices.chance(0.5) else self.test(block, 1)

    def load(self, address: Address) -> Load:
        other = None if address.mask is None else self.constant(address.buffer.dtype)
        return Load(address.buffer, address.index, address.mask, other)

    def test(self, block: bool, depth: int) -> Expression:
        op = self.choices.pick(COMPARISONS)
        if not block and self.choices.chance(0.55):
            return Binary(op, self.counter(), Const(self.choices.below(4)))
        dtype = self.dtype()
        return Binary(op, self.of(Type(dtype, block), depth - 1, varying=True), self.of(Type(dtype), 0))

    def converted(self, value: Expression, have: Type, wanted: Type) -> Expression:
        if have.block and not wanted.block:
            value = nodes.Reduce(self.choices.pick(("sum", "max", "min")), value)
        value = value if have.dtype == wanted.dtype else Cast(value, wanted.dtype)
        return Splat(value) if wanted.block and not have.block else value

    def _leaf(self, wanted: Type, varying: bool) -> Expression:
        choices, sort = self.choices, self.choices.below(10)
        if sort < 2 and not varying:
            return Splat(self.constant(wanted.dtype)) if wanted.block else self.constant(wanted.dtype)
        if sort < 6 and (fitting := [var for var in self.visible if var.type == wanted]):
            return fitting[-1] if choices.chance(0.5) else choices.pick(fitting)
        if wanted.dtype == "bool":
            return self.test(wanted.block, 0)
        if sort < 9 and (buffers := [buffer for buffer in self.buffers if buffer.dtype == wanted.dtype]):
            return self.load(self.address(choices.pick(buffers), wanted.block))
        if wanted.block:
            return self.converted(Lanes(), Lanes.type, wanted)
        return self.converted(self.counter(), INDEX, wanted)

    def combined(self, left: Expression, wanted: Type, depth: int) -> Expression:
        """`left`, which has the wanted type, with something else."""
        choices, dtype = self.choices, wanted.dtype
        if dtype.startswith("int") and choices.chance(0.15):
            by_counter = choices.chance(0.4)
            divisor = self.converted(self.counter(), INDEX, Type(dtype)) if by_counter else self.constant(dtype)
            divisor = Const(2, dtype) if divisor == Const(0, dtype) else divisor
            return Binary(choices.pick(("div", "rem")), left, divisor)
        right = self.of(Type(dtype, wanted.block and choices.chance(0.5)), depth)
        return Binary(choices.pick(_OPS[dtype]), *((right, left) if choices.chance(0.2) else (left, right)))

    def of(self, wanted: Type, depth: int, varying: bool = False) -> Expression:
        """With `varying`, not a bare constant."""
        choices = self.choices
        sort = choices.below(20) if depth > 0 else 0
        if sort < 8:
            return self._leaf(wanted, varying)
        if sort < 16:
            return self.combined(self.of(wanted, depth - 1, varying=True), wanted, depth - 1)
        if sort == 16:
            op = "not" if wanted.dtype == "bool" else choices.pick(("neg", "abs"))
            return nodes.Unary(op, self.of(wanted, depth - 1, varying))
        if sort == 17:
            condition = self.of(Type("bool", wanted.block and choices.chance(0.7)), depth - 1)
            return nodes.Select(condition, self.of(wanted, depth - 1), self.of(Type(wanted.dtype), 0))
        have = Type(self.dtype(), choices.chance(0.7))
        return self.converted(self.of(have, depth - 1, varying), have, wanted)
