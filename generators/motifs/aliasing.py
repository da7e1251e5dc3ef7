"""Motifs in which it matters which tensors share memory, and when each is read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply, one_of, write
from magi_fuzz.generators.motifs.structures import on
from magi_fuzz.program.dtypes import INTEGERS, NUMBERS
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.steps import Constant

_COPIES = ("select_scatter", "slice_scatter", "index_put", "scatter", "index_add", "clone", "flip", "roll", "to")


def view_of(builder: Builder, x: Value) -> Value:
    choices = builder.choices
    for _ in range(choices.pick((1, 1, 2, 2, 3))):
        with contextlib.suppress(Rejected):
            if choices.chance(0.3 if x.dtype in INTEGERS else 0.04):
                # Bits are seldom read as floats, since the noise envelope cannot follow them.
                dtype = builder.any_dtype(NUMBERS if choices.chance(0.15) else INTEGERS)
                x = builder.compute("Tensor.view", (x, Constant(dtype)))
            elif choices.chance(0.2):
                x = apply(builder, choices.pick(("unfold", "diagonal")), x)
            else:
                builder.focus = x
                x = made if isinstance(made := one_of("view")(builder), Value) else x
    return x


def _read(builder: Builder, x: Value) -> Value:
    choices = builder.choices
    return apply(builder, choices.pick(_COPIES), x) if choices.chance(0.4) else on(builder, x)


def interleave(builder: Builder, relatives: list[Value]) -> None:
    """Reads and writes of tensors that share memory, in any order."""
    choices, copies = builder.choices, list[Value]()
    for action in choices.shuffled(("write", "read", choices.pick(("write", "read", "view")))):
        x = choices.pick(relatives)
        with contextlib.suppress(Rejected):
            if action == "view":
                relatives.append(view_of(builder, x))
            elif action == "read":
                copies.append(_read(builder, x))
            elif copies and choices.chance(0.3):
                source = choices.pick(copies)
                write(builder, source) if choices.chance(0.5) else builder.emit("Tensor.copy_", (x, source))
            else:
                write(builder, x)
    choices.pick(relatives).returned = choices.chance(0.5) or None


def view_chain(builder: Builder) -> None:
    """v = x.unfold(...)[1].view(torch.int16), then reads and writes of both."""
    base = builder.destination(INTEGERS) if builder.choices.chance(0.2) else builder.destination()
    interleave(builder, [base, view_of(builder, base)])


def aliased_inputs(builder: Builder) -> None:
    """Two inputs that view one storage, then reads and writes of both."""
    choices, dtype = builder.choices, builder.dtype()
    owner = inputs.tensor(choices, dtype, builder.shape(range(1, 4)), builder.style.exact, builder.style.strided)
    # With a spare element both are views of one base, without which AOTAutograd refuses a write.
    owner = replace(owner, data=inputs.data(choices, dtype, owner.stored + 1, builder.style.exact))
    first = builder.add_input(owner)
    part = TensorInput(dtype, choices.pick((owner.shape, owner.shape[::-1], owner.shape[1:])), Shared(first.ref.name))
    if part.numel > owner.stored:
        raise Rejected
    second = builder.add_input(replace(part, offset=choices.between(0, owner.stored - part.numel)))
    interleave(builder, [first, second])


def exchange(builder: Builder) -> None:
    """a[...] = b[...], after which either is written again."""
    choices, source = builder.choices, builder.destination()
    target = builder.exactly(source.shape, source.dtype)
    whole: Any = choices.pick((..., slice(0, None), slice(None)))
    read = identity(builder, source) if choices.chance(0.7) else _read(builder, source)
    op, *index = choices.pick((("Tensor.copy_",), ("operator.setitem", whole)))
    builder.emit(op, (target, *index, read))
    write(builder, choices.pick((source, source, target)))


def identity(builder: Builder, x: Value) -> Value:
    """An op that leaves the values as they are, and so tempts a compiler to return its operand."""
    choices = builder.choices

    def emit(op: str, *args: Any, **kwargs: Any) -> Value:
        return builder.compute(op, args, kwargs)

    def filled(name: str) -> Value:
        keywords = {"dtype": Constant(builder.dtype(like=x.dtype))}
        if choices.chance(0.5):
            return emit(f"torch.{name}_like", x, **keywords)
        return emit(f"torch.{name}", x.shape[choices.below(x.rank + 1) :], **keywords)

    def twice(op: str, *args: Any) -> Value:
        return emit(op, emit(op, x, *args), *args)

    forms: tuple[Callable[[], Value], ...] = (
        lambda: emit(choices.pick(("operator.mul", "operator.truediv", "operator.pow")), x, choices.pick((1, 1.0))),
        lambda: emit(choices.pick(("operator.add", "operator.sub")), x, choices.pick((0, 0.0))),
        lambda: emit(choices.pick(("operator.mul", "operator.truediv")), x, filled("ones")),
        lambda: emit(choices.pick(("operator.add", "operator.sub")), x, filled("zeros")),
        lambda: emit("Tensor.clone", x),
        lambda: emit("operator.getitem", x, slice(0, choices.pick((None, 99)))),
        lambda: emit("Tensor.to", emit("Tensor.to", x, Constant(builder.any_dtype())), Constant(str(x.dtype))),
        lambda: emit("Tensor.to", x, Constant(str(x.dtype)), copy=True),
        lambda: emit("torch.cat", [x] if choices.chance(0.5) else [x, builder.new_input(builder.dtype(), (0,))]),
        lambda: emit("operator.getitem", emit("torch.cat", [x, x]), slice(0, x.shape[0] if x.rank else 1)),
        lambda: emit("Tensor.repeat", x, (1,) * x.rank),
        lambda: emit("F.pad", x, (0, 0)),
        lambda: emit("Tensor.roll", x, 0),
        lambda: emit("F.dropout", x, training=False),
        lambda: emit(choices.pick(("Tensor.sum", "Tensor.amax", "Tensor.cumsum")), emit("Tensor.unsqueeze", x, 0), 0),
        lambda: emit("torch.where", emit("torch.ones_like", x, dtype=Constant("bool")), x, builder.partner(x)),
        lambda: emit("torch.slice_scatter", builder.exactly(x.shape, builder.dtype(like=x.dtype)), x),
        lambda: emit(choices.pick(("Tensor.ceil", "Tensor.floor", "Tensor.round", "Tensor.abs", "Tensor.relu")), x),
        lambda: twice("operator.neg"),
        lambda: twice("Tensor.flip", (0,)),
    )
    return choices.pick(forms)()


def returned_identity(builder: Builder) -> None:
    """return x * 1, perhaps with a write to either side."""
    x = builder.tensor()
    same = identity(builder, x)
    same.returned = True
    if builder.choices.chance(0.35):
        write(builder, builder.choices.pick((x, same)))
