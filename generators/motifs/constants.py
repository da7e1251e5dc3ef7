"""Values that a compiler can work out for itself: constant tensors, and arithmetic on sizes and numbers."""

from __future__ import annotations

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import one_of
from magi_fuzz.generators.motifs.structures import on
from magi_fuzz.program.inputs import dense_strides
from magi_fuzz.program.steps import Constant

_BINARY = (
    *(f"operator.{name}" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")),
    *(f"builtins.{name}" for name in ("min", "max", "round")),
)
_UNARY = ("operator.neg", *(f"builtins.{name}" for name in ("abs", "int", "float", "round")))


def computed_constant(builder: Builder) -> None:
    """x + torch.full((3,), 0.5).exp().cumsum(0)"""
    constant = one_of("constructor")(builder)
    for _ in range(builder.choices.pick((1, 1, 2, 3))):
        constant = on(builder, constant)
    builder.focus = constant
    if builder.choices.chance(0.6):
        one_of("arithmetic")(builder)


def python_arithmetic(builder: Builder, number: Value) -> Value:
    choices = builder.choices
    for _ in range(choices.pick((1, 1, 2, 3))):
        other = choices.pick((2, -1, 3, -2, 1, 0, 0.5, 2.5, *builder.scalars))
        if choices.chance(0.2):
            number = builder.emit(choices.pick(_UNARY), (number,))
        else:
            op, operands = choices.pick(_BINARY), (other, number) if choices.chance(0.25) else (number, other)
            if op.endswith(("pow", "round")) and abs(getattr(operands[1], "real", 0)) > 8:
                raise Rejected  # Python would work out a number of any length
            number = builder.emit(op, operands)
    return number


def size_formula(builder: Builder) -> None:
    """n = round(-x.size(0) / 2), as an operand, a bound or a length."""
    choices, x = builder.choices, builder.tensor(ranks=range(1, 4))
    number = python_arithmetic(builder, builder.emit("Tensor.size", (x, choices.below(x.rank))))
    if type(number.real) is int and abs(number.real) < 100 and choices.chance(0.6):
        part = choices.pick((slice(None, number), slice(number, None), number))
        op, *args = choices.pick((("operator.getitem", x, part), ("torch.arange", number), ("Tensor.roll", x, number)))
        builder.emit(str(op), args)
    else:
        builder.emit(f"operator.{choices.pick(('add', 'mul', 'floordiv', 'lt', 'truediv'))}", (x, number))


def filled_buffer(builder: Builder) -> None:
    """b = torch.empty(...); b.copy_(x)"""
    x = builder.tensor()
    dtype = {"dtype": Constant(builder.dtype(like=x.dtype))}
    strides = dense_strides(x.shape, builder.choices.shuffled(range(x.rank)))
    op, *args = builder.choices.pick(
        (
            ("torch.empty", x.shape),
            ("torch.empty_like", x),
            ("torch.empty_strided", x.shape, strides),
            ("Tensor.new_empty", x, x.shape),
            ("Tensor.new_empty_strided", x, x.shape, strides),
        )
    )
    buffer = builder.compute(str(op), args, dtype)
    try:
        builder.emit("Tensor.copy_", (buffer, x))
    except Rejected:
        builder.retract(buffer)
        raise
    buffer.uses = 0
