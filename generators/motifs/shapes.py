"""Motifs of reshapes, layout conversions and reshaped constants."""

from __future__ import annotations

from typing import Any

from magi_fuzz.generators import samplers
from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply, consume
from magi_fuzz.generators.motifs.near_misses import near_miss
from magi_fuzz.generators.samplers import Draw
from magi_fuzz.program.steps import Constant

_FILLED = ("full", "ones", "zeros", "full", "tensor", "full_like", "zeros_like", "new_ones", "new_full")
_SHAPE_OPS = ("expand", "expand", "broadcast_to", "reshape", "view", "unsqueeze", "squeeze", "flatten")
_CONTIGUOUS, _CHANNELS_LAST = Constant("contiguous_format"), Constant("channels_last")


def _reshaped(builder: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    op = builder.choices.pick(("Tensor.reshape", "Tensor.view", "torch.reshape"))
    op = op if x.real.is_contiguous() or builder.choices.chance(0.2) else "Tensor.reshape"
    args, _ = Draw(builder, op).sizes(x, shape)
    return builder.compute(op, args, total=True)


def _permuted(builder: Builder, x: Value) -> Value:
    return apply(builder, "transpose", x) if x.rank > 2 else builder.emit("Tensor.t", (x,), total=True)


def reshaped_constant(builder: Builder) -> None:
    """torch.ones(3).expand(2, 3).unsqueeze(0), and something that uses it."""
    choices = builder.choices
    if choices.chance(0.1):  # a value that not every dtype holds
        fill = choices.pick((1e5, 0.1, 300, -1, 1e39, 2.5))
        chain = [builder.emit("torch.tensor", (fill,), {"dtype": Constant(builder.any_dtype())})]
    else:
        chain = [apply(builder, choices.pick(_FILLED))]
    for _ in range(choices.pick((1, 1, 2, 3))):
        near_miss(builder, chain, 0.08)
        chain.append(apply(builder, choices.pick(_SHAPE_OPS), chain[-1]))
    if builder.options.dynamic and chain[-1].rank < 4 and choices.chance(0.85):
        sized = builder.new_input(builder.dtype(), (choices.between(2, 5),))
        length = builder.emit("Tensor.size", (sized, 0), total=True)
        chain.append(builder.emit("Tensor.expand", (chain[-1], length, *chain[-1].shape), total=True))
        if choices.chance(0.7):
            builder.emit("Tensor.sum", (chain[-1], 0), total=True)
            return
    near_miss(builder, chain, 0.2)
    if chain[-1].rank > 1 and choices.chance(0.15):
        other = builder.exactly(chain[-1].shape[::-1], chain[-1].dtype)
        reversed_other = builder.emit("Tensor.permute", (other, tuple(range(other.rank))[::-1]), total=True)
        builder.emit("operator.mul", (chain[-1], reversed_other), total=True)
    elif choices.chance(0.85):
        consume(builder, chain[-1], ("arithmetic", "arithmetic", "arithmetic", "reduction", "logic", "copy"))


def _elementwise(builder: Builder, x: Value, original: tuple[int, ...]) -> Value:
    """With a number, a 0-d tensor, another reshaped tensor, or one that needs the new shape."""
    choices = builder.choices
    if choices.chance(0.5):
        return apply(builder, choices.pick(("relu", "neg", "abs", "sigmoid", "exp", "float", "clamp_min")), x)
    other: Any = 2
    match choices.below(4):
        case 1:
            other = builder.new_input(builder.any_dtype(), ())
        case 2:
            other = _reshaped(builder, builder.exactly(original, x.dtype), x.shape)
        case 3:
            other = builder.exactly(x.shape[-1:], x.dtype)
    return builder.compute(choices.pick(("operator.add", "operator.mul")), (x, other), total=True)


def redundant_reshape(builder: Builder) -> None:
    """A reshape to the same shape, a chain of them, or a pair around elementwise ops."""
    choices = builder.choices
    chain = [builder.tensor()]
    if chain[0].is_input and choices.chance(0.4):  # only an intermediate can be restructured
        chain = [builder.emit("operator.mul", (chain[0], chain[0]), total=True)]
    if choices.chance(0.3):
        chain.append(_permuted(builder, chain[-1]) if chain[-1].rank > 1 else apply(builder, "clone", chain[-1]))
    original, form = chain[-1].shape, choices.below(3)
    if form:
        chain.append(apply(builder, choices.pick(("reshape", "reshape", "flatten")), chain[-1]))
        near_miss(builder, chain, 0.25)
    for _ in range(choices.pick((1, 1, 2)) if form == 2 else 0):
        chain.append(_elementwise(builder, chain[-1], original))
    if form == 1:
        chain.append(apply(builder, choices.pick(("reshape", "reshape", "flatten")), chain[-1]))
    else:
        chain.append(_reshaped(builder, chain[-1], original))
    near_miss(builder, chain if choices.chance(0.5) else chain[-2:], 0.3)
    if choices.chance(0.85):
        consume(builder, chain[-1], ("arithmetic", "unary", "reduction", "view", "matmul"))


def layout_conversion(builder: Builder) -> None:
    """x.t().contiguous(), with a user that may or may not see the layout."""
    choices = builder.choices
    chain = [builder.tensor(ranks=samplers.MATRICES)]
    if choices.chance(0.75):
        chain.append(_permuted(builder, chain[-1]))
    x = chain[-1]
    layout = _CHANNELS_LAST if x.rank == 4 and choices.chance(0.6) else _CONTIGUOUS
    op = choices.pick(("Tensor.contiguous", "Tensor.contiguous", "Tensor.clone", "Tensor.to"))
    keywords = {} if op == "Tensor.contiguous" and layout is _CONTIGUOUS else {"memory_format": layout}
    chain.append(builder.emit(op, (x,), keywords, total=True))
    near_miss(builder, chain, 0.25)
    if choices.chance(0.3):
        followed = consume(builder, chain[-1], ("unary", "view"))
        if not isinstance(followed, Value):
            raise Rejected
        chain.append(followed)
    consume(builder, chain[-1], ("reduction", "reduction", "matmul", "matmul", "arithmetic"))
