"""The nodes of a kernel. They compare by value and are frozen; only a scope, which is a list, is ever edited."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

Number = bool | int | float

INTEGERS = ("int32", "int64")
NUMBERS = (*INTEGERS, "float32")
DTYPES = (*NUMBERS, "bool")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# op: the dtypes that it takes
UNARY = {"neg": NUMBERS, "abs": NUMBERS, "not": ("bool",)}
BINARY = {
    **dict.fromkeys(("add", "sub", "mul", "min", "max", *COMPARISONS), NUMBERS),
    **dict.fromkeys(("div", "rem"), INTEGERS),
    **dict.fromkeys(("and", "or", "xor"), (*INTEGERS, "bool")),
}
REDUCTIONS = dict.fromkeys(("sum", "min", "max"), NUMBERS)


@dataclass(frozen=True, slots=True)
class Type:
    dtype: str
    # A block has one number for each lane. A scalar is broadcast where it meets a block.
    block: bool = False

    def __str__(self) -> str:
        return f"{self.dtype} {'block' if self.block else 'scalar'}"


INDEX = Type("int32")


@dataclass(frozen=True, slots=True)
class Buffer:
    """A parameter that points at memory. No two buffers overlap."""

    name: str
    dtype: str


class _Node:
    """The names of a node's fields that hold expressions, and scopes, follow from their annotations."""

    __slots__ = ()
    OPERANDS: ClassVar[tuple[str, ...]]
    SCOPES: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.OPERANDS = tuple(name for name, kind in cls.__annotations__.items() if kind.startswith("Expression"))
        cls.SCOPES = tuple(name for name, kind in cls.__annotations__.items() if kind == "Scope")


@dataclass(frozen=True, slots=True)
class Const(_Node):
    value: Number
    dtype: str = "int32"

    @property
    def type(self) -> Type:
        return Type(self.dtype)


@dataclass(frozen=True, slots=True)
class Var(_Node):
    """A scalar parameter, a local or a loop's index."""

    name: str
    type: Type = INDEX


def dtype_of(parameter: Var | Buffer) -> str:
    return parameter.dtype if isinstance(parameter, Buffer) else parameter.type.dtype


@dataclass(frozen=True, slots=True)
class ProgramId(_Node):
    axis: int = 0
    type: ClassVar[Type] = INDEX


@dataclass(frozen=True, slots=True)
class Lanes(_Node):
    """The block 0, 1, 2, ..."""

    type: ClassVar[Type] = Type("int32", block=True)


@dataclass(frozen=True, slots=True)
class Unary(_Node):
    op: str
    operand: Expression

    @property
    def type(self) -> Type:
        return self.operand.type


@dataclass(frozen=True, slots=True)
class Binary(_Node):
    """Both sides have one dtype. Integers wrap, and `div` and `rem` round toward zero."""

    op: str
    left: Expression
    right: Expression

    @property
    def type(self) -> Type:
        left = self.left.type
        return Type("bool" if self.op in COMPARISONS else left.dtype, left.block or self.right.type.block)


@dataclass(frozen=True, slots=True)
class Select(_Node):
    """Both sides are evaluated."""

    condition: Expression
    if_true: Expression
    if_false: Expression

    @property
    def type(self) -> Type:
        first = self.if_true.type
        return Type(first.dtype, first.block or self.if_false.type.block or self.condition.type.block)


@dataclass(frozen=True, slots=True)
class Cast(_Node):
    operand: Expression
    dtype: str

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.operand.type.block)


@dataclass(frozen=True, slots=True)
class Splat(_Node):
    """A scalar in every lane."""

    operand: Expression

    @property
    def type(self) -> Type:
        return Type(self.operand.type.dtype, block=True)


@dataclass(frozen=True, slots=True)
class Reduce(_Node):
    op: str
    operand: Expression

    @property
    def type(self) -> Type:
        return Type(self.operand.type.dtype)


@dataclass(frozen=True, slots=True)
class Load(_Node):
    """Where `mask` is false, nothing is read and the result is `other`. The two are given together."""

    buffer: Buffer
    index: Expression
    mask: Expression | None = None
    other: Expression | None = None

    @property
    def type(self) -> Type:
        return Type(self.buffer.dtype, self.index.type.block)


Expression = Const | Var | ProgramId | Lanes | Unary | Binary | Select | Cast | Splat | Reduce | Load


@dataclass(frozen=True, slots=True)
class Let(_Node):
    """Declares a local, which lasts to the end of its scope. A kernel declares each name once."""

    var: Var
    value: Expression


@dataclass(frozen=True, slots=True)
class Assign(_Node):
    """Gives a local another value of its type, which makes it an accumulator."""

    var: Var
    value: Expression


@dataclass(frozen=True, slots=True)
class Store(_Node):
    buffer: Buffer
    index: Expression
    value: Expression
    mask: Expression | None = None


@dataclass(frozen=True, slots=True)
class ForLoop(_Node):
    """`for var in range(start, stop, step)`. The bounds are evaluated once, before the first trip."""

    var: Var
    start: Expression
    stop: Expression
    body: Scope = field(default_factory=list)
    step: int = 1

    @property
    def constant_range(self) -> range | None:
        """The values of its index, if both bounds are constants."""
        if isinstance(self.start, Const) and isinstance(self.stop, Const):
            return range(int(self.start.value), int(self.stop.value), self.step)
        return None


@dataclass(frozen=True, slots=True)
class IfThenElse(_Node):
    condition: Expression
    then_body: Scope = field(default_factory=list)
    else_body: Scope = field(default_factory=list)


Statement = Let | Assign | Store | ForLoop | IfThenElse
Scope = list[Statement]
