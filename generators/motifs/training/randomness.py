"""Motifs that draw random numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import consume
from magi_fuzz.generators.motifs.structures import again, join
from magi_fuzz.program.dtypes import FLOATS, INTEGERS
from magi_fuzz.program.steps import Constant


def dropout(builder: Builder, x: Value) -> Value:
    choices = builder.choices
    torch.manual_seed(choices.below(1 << 20))
    op = choices.pick(("F.dropout", "F.dropout", "F.dropout", "F.dropout1d", "F.alpha_dropout"))
    return builder.compute(op, (x, choices.pick((0.5, 0.5, 0.25, 0.9))), {"training": True})


def _draw(builder: Builder, x: Value) -> Value:
    choices, dtype = builder.choices, {"dtype": Constant(str(x.dtype))}

    def emit(op: str, *args: object, **kwargs: object) -> Value:
        return builder.compute(op, args, kwargs)

    def filled(*call: object) -> Value:
        builder.emit(f"Tensor.{call[0]}", (result := emit("torch.zeros_like", x), *call[1:]))
        return result

    bounds = choices.pick(((0, 10), (-3, 4), (0, 2), (1, 100)))
    forms: tuple[Callable[[], Value], ...] = (
        lambda: dropout(builder, x),
        lambda: dropout(builder, x),
        lambda: emit(choices.pick(("torch.rand_like", "torch.randn_like")), x),
        lambda: emit(choices.pick(("torch.rand", "torch.randn")), x.shape, **dtype),
        lambda: emit("torch.randint", *bounds, x.shape, dtype=Constant(choices.pick(("int64", *INTEGERS)))),
        lambda: emit("torch.randint_like", x, *bounds),
        lambda: emit("torch.randperm", x.shape[-1]),
        lambda: emit("torch.bernoulli", emit("Tensor.sigmoid", x)),
        lambda: filled(*choices.pick((("uniform_", -1.0, 2.0), ("normal_", 1.0, 2.0), ("bernoulli_", 0.25)))),
        lambda: filled(choices.pick(("exponential_", "log_normal_"))),
        lambda: emit("F.rrelu", x, training=True),
    )
    return choices.pick(forms)()


def random_draws(builder: Builder) -> None:
    """One draw, or two alike. They have enough elements for two to differ."""
    choices = builder.choices
    torch.manual_seed(choices.below(1 << 20))
    x = builder.new_input(builder.dtype(FLOATS), choices.pick(((64,), (4, 32), (2, 8, 16), (3, 33), (2, 16, 64))))
    if choices.chance(0.4) and isinstance(made := consume(builder, x, ("view", "unary", "arithmetic")), Value):
        x = made if made.dtype in FLOATS and made.rank else x
    drawn = [_draw(builder, x)]
    with contextlib.suppress(Rejected):
        if choices.chance(0.4) and builder.steps[-1].result:
            drawn.append(again(builder, drawn[0]))
    if drawn[0].dtype in FLOATS and choices.chance(0.5):
        join(builder, [drawn[0], drawn[-1] if len(drawn) > 1 else x])
    else:
        for value in drawn:
            value.returned = True
    # As a divisor or an index, a random integer would make the program undefined for some seeds.
    builder.withdraw([value for value in drawn if value.dtype not in FLOATS])
