"""Checkpoints, autocast, `autograd.Function` and the transforms of `torch.func`, around blocks of any ops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply, consume
from magi_fuzz.generators.motifs.training.randomness import dropout
from magi_fuzz.generators.samplers import NOT_0D
from magi_fuzz.program.dtypes import FLOATS
from magi_fuzz.program.steps import Block, Constant
from magi_fuzz.program.training.wrappers import AUTOCAST, CHECKPOINT, FUNCTION, NO_GRAD

_GROUPS = (
    "arithmetic",
    "arithmetic",
    "unary",
    "unary",
    "reduction",
    "matmul",
    "view",
    "layer",
    "cast",
    "index",
    "join",
)
_ELEMENTWISE = ("round", "relu", "sigmoid", "abs", "clamp", "exp", "neg", "clone", "sign", "detach", "square")
_LARGEST_JACOBIAN = 16


def _chain(builder: Builder, x: Value, first: Sequence[str] = _GROUPS) -> Value:
    """A few ops that write to nothing, and end in floats."""
    start = x
    for groups in (first, _GROUPS, _GROUPS)[: builder.choices.pick((1, 2, 2, 3))]:
        with contextlib.suppress(Rejected):
            made = consume(builder, x, groups)
            x = made if isinstance(made, Value) and made.dtype in FLOATS else x
    return x if x is not start else apply(builder, "sin", x)


def _block(
    builder: Builder, like: Sequence[Value], body: Callable[..., Value], closed: bool = False
) -> tuple[Block, Value]:
    """With its result as it ran."""
    with builder.block([] if closed else builder.tensors, like) as draft:
        result = body(*draft.parameters)
    return draft.returning([result], as_tuple=False).without_dead_steps(), result


def checkpoint(builder: Builder) -> Value:
    """checkpoint(f, x), where f often has a dropout"""

    def body(x: Value) -> Value:
        x = _chain(builder, x)
        return dropout(builder, x) if builder.choices.chance(0.3) else x

    x = builder.tensor(FLOATS, NOT_0D)
    return builder.compute(CHECKPOINT, (_block(builder, [x], body)[0], x))


def autocast(builder: Builder) -> None:
    """with torch.autocast(...), perhaps with a part for which it or gradients are off"""
    choices, x = builder.choices, builder.tensor(("float32",) if builder.choices.chance(0.8) else FLOATS, NOT_0D)
    settings = {"device_type": "cpu", "dtype": Constant(choices.pick(("bfloat16", "bfloat16", "float16")))}

    def body() -> Value:
        made = _chain(builder, x, ("matmul", "matmul", "layer", "reduction"))
        if choices.chance(0.3):
            inner, _ = _block(builder, [], lambda: _chain(builder, made, ("matmul", "arithmetic")))
            op, keywords = choices.pick(((AUTOCAST, {"device_type": "cpu", "enabled": False}), (NO_GRAD, {})))
            return _chain(builder, builder.compute(op, (inner,), dict(keywords)))
        return made

    builder.compute(AUTOCAST, (_block(builder, [], body)[0],), settings)


def autograd_function(builder: Builder, x: Value | None = None, jvp: bool = False) -> Value:
    """An elementwise op with a derivative of its own, as a straight-through estimator has."""
    choices, x = builder.choices, x or builder.tensor(FLOATS)

    def forward(x: Value) -> Value:
        if choices.chance(0.15):
            return choices.pick((x, builder.compute("Tensor.view_as", (x, x))))
        return apply(builder, choices.pick(_ELEMENTWISE), x)

    def rule(saved: Value, given: Value) -> Value:
        factor = apply(builder, choices.pick(_ELEMENTWISE), saved) if choices.chance(0.6) else choices.pick((2, -1))
        return given if choices.chance(0.2) else builder.compute("operator.mul", (given, factor))

    blocks = _block(builder, [x], forward, closed=True)[0], _block(builder, [x, x], rule, closed=True)[0]
    settings = {"jvp": jvp, "saves_output": choices.chance(0.3)}
    return builder.compute(FUNCTION, (*blocks, x), {key: True for key in settings if settings[key]})


def transform(builder: Builder, x: Value | None = None) -> Value:
    """vmap(f)(x), grad(f)(x), a product with the Jacobian or the Jacobian itself, and now and then one of another"""
    choices, is_inner = builder.choices, x is not None
    x = x or builder.tensor(FLOATS, NOT_0D)
    name = choices.pick(("vmap", "vmap", "grad", "grad", "jvp", "jvp", "vjp", "jacrev", "jacfwd"))
    if not x.real.numel() or (name == "vmap" and not x.rank) or ("jac" in name and x.real.numel() > _LARGEST_JACOBIAN):
        raise Rejected

    def body(x: Value) -> Value:
        if name in ("grad", "jvp", "vjp") and choices.chance(0.25):
            x = autograd_function(builder, x, jvp=name == "jvp")
        x = transform(builder, x) if not is_inner and choices.chance(0.15) else _chain(builder, x)
        return builder.compute("Tensor.sum", (x,)) if name == "grad" and x.rank else x

    if name == "vmap":
        row = x.real.select(dim := choices.below(x.rank), 0)
        block, _ = _block(builder, [replace(x, real=row, shape=tuple(row.shape))], body)
        return builder.compute("torch.func.vmap", (block, x), {"in_dims": dim} if dim else {})
    block, result = _block(builder, [x], body)
    like = {"jvp": [x], "vjp": [result]}.get(name, [])
    return builder.compute(f"torch.func.{name}", (block, x, *(builder.exactly(v.shape, v.dtype) for v in like)))
