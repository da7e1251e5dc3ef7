"""Samplers: each chooses arguments that suit the values at hand, for every op of one signature."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from magi_fuzz.generators import inputs
from magi_fuzz.generators.inputs import ANY_RANK, Shape
from magi_fuzz.program.dtypes import DTYPE_INFO, DTYPES, FLOAT_VALUED, FLOATS, SIGNED
from magi_fuzz.program.inputs import Scalar
from magi_fuzz.program.steps import Constant

if TYPE_CHECKING:
    from magi_fuzz.generators.builder import Builder, Value

Arguments = tuple[Sequence[Any], dict[str, Any]]
NOT_0D = range(1, 5)
MATRICES = range(2, 5)


@dataclass(frozen=True)
class Draw:
    """One attempt at one op."""

    builder: Builder
    # The spelling chosen, such as `Tensor.add_`.
    op: str = ""
    dtypes: Sequence[str] = ()
    in_place: bool = False

    def chance(self, probability: float) -> bool:
        return self.builder.choices.chance(probability)

    def pick(self, options: Sequence[Any]) -> Any:
        return self.builder.choices.pick(options)

    def subject(self, ranks: range = ANY_RANK) -> Value:
        choose = self.builder.destination if self.in_place else self.builder.tensor
        return choose(self.dtypes, ranks)

    def partner(self, first: Value, dtypes: Sequence[str] | None = None) -> Value:
        return self.builder.partner(first, dtypes or self.dtypes, grow=not self.in_place)

    def dim(self, rank: int) -> int:
        dim: int = self.pick(range(max(rank, 1)))
        # The ops of a pattern mostly work along one dimension.
        if self.builder.style.favoured and self.builder.last_dim < rank and self.chance(0.4):
            dim = self.builder.last_dim
        self.builder.last_dim = dim
        return dim - max(rank, 1) if self.chance(0.35) else dim

    def number(self, dtype: str | None) -> Scalar:
        """A literal that `dtype` can hold."""
        info, pick = DTYPE_INFO[dtype or "int64"], self.builder.choices.pick
        if info.kind is bool:
            return self.chance(0.5)
        mentioned, is_module = self.builder.options.numbers, self.builder.style.state
        if info.kind is float and mentioned and self.chance(0.5 if is_module else 0.2):
            return pick(mentioned)
        if info.kind is int or self.chance(0.4):
            return pick((1, 2, 0, 1, 2, 3, 4, 7, 100) + ((-1, -2, -3) if info.lowest < 0 else ()))
        if self.chance(0.06):
            return pick((-0.0, math.inf, -math.inf, math.nan))
        inexact = () if self.builder.style.exact else (0.1, 1e-5, 0.3, -1.7, 1000.0)
        return pick((1.0, 2.0, 0.5, 0.0, -1.0, 1.5, 0.25, 8.0, *inexact))

    def scalar(self, like: Value) -> Scalar | Value:
        """A literal, or a Python number that the program computed."""
        if self.builder.scalars and self.chance(0.5):
            return self.builder.choices.pick(self.builder.scalars)
        return self.number("float32" if not self.in_place and self.chance(0.15) else like.dtype)

    def maybe(self, probability: float, **options: Sequence[Any]) -> dict[str, Any]:
        return {key: self.pick(values) for key, values in options.items() if self.chance(probability)}

    def maybe_dtype(self, probability: float, among: Sequence[str] = DTYPES) -> dict[str, Any]:
        return {"dtype": Constant(self.builder.any_dtype(among))} if self.chance(probability) else {}

    def with_dim(self, args: Sequence[Any], dim: Any, **kwargs: Any) -> Arguments:
        return (args, {"dim": dim, **kwargs}) if self.chance(0.4) else ((*args, dim), kwargs)

    def sizes(self, x: Value, sizes: Sequence[int]) -> Arguments:
        """`x.view(2, 3)` or `x.view((2, 3))`."""
        spread = sizes and self.op.startswith("Tensor.") and self.chance(0.7)
        given = tuple(sizes) if self.op.endswith(("permute", "repeat")) else self.builder.symbolic(sizes)
        return ((x, *given) if spread else (x, given)), {}


Sampler = Callable[[Draw], Arguments]
P = ParamSpec("P")


def configurable(sample: Callable[Concatenate[Draw, P], Arguments]) -> Callable[P, Sampler]:
    """A row gives the arguments after `draw`, as in `binary(alpha=(2, -1))`, and gets a sampler."""
    return lambda *args, **kwargs: lambda draw: sample(draw, *args, **kwargs)


def resized(shape: Shape, dim: int, size: int) -> Shape:
    dim %= len(shape)
    return (*shape[:dim], size, *shape[dim + 1 :])


# ---- pointwise ----


def unary(ranks: range = ANY_RANK, share: float = 0.4, /, **options: Sequence[Any]) -> Sampler:
    return lambda draw: ((draw.subject(ranks),), draw.maybe(share, **options))


@configurable
def binary(draw: Draw, /, numbers: bool = True, **options: Sequence[Any]) -> Arguments:
    x = draw.subject()
    other = draw.scalar(x) if numbers and draw.chance(0.3) else draw.partner(x)
    if draw.op.startswith("operator."):
        return ((other, x) if not draw.in_place and draw.chance(0.25) else (x, other)), {}
    return (x, other), draw.maybe(0.35, **options)


def power(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.pick((2, 1, 0, 3, 2.0, 0.5, *((-1, -0.5) if x.dtype in FLOATS else ())))), {}


def clamp(draw: Draw) -> Arguments:
    x = draw.subject()
    low, high = (draw.partner(x), draw.partner(x)) if draw.chance(0.15) else (draw.scalar(x), draw.scalar(x))
    return draw.builder.choices.pick((((x,), {"min": low}), ((x,), {"max": high}), ((x, low, high), {})))


def with_number(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.number(x.dtype)), {}


def where(draw: Draw) -> Arguments:
    x = draw.subject()
    other = draw.scalar(x) if draw.chance(0.3) else draw.partner(x)
    return (draw.partner(x, ("bool",)), *((other, x) if draw.chance(0.3) else (x, other))), {}


def masked_fill(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.builder.partner(x, ("bool",), grow=False), draw.number(x.dtype)), {}


@configurable
def ternary(draw: Draw, /, **options: Sequence[Any]) -> Arguments:
    x = draw.subject()
    same = (str(x.dtype),)
    return (x, draw.partner(x, same), draw.partner(x, same)), draw.maybe(0.5, **options)


# ---- reductions ----


@configurable
def reduction(draw: Draw, /, several: bool = False, dtype: Sequence[str] = (), **options: Sequence[Any]) -> Arguments:
    x = draw.subject()
    kwargs = draw.maybe(0.4, **options) | (draw.maybe_dtype(0.12, dtype) if dtype else {})
    if draw.chance(0.2):
        return (x,), kwargs
    dim: Any = draw.dim(x.rank)
    if several and x.rank > 1 and draw.chance(0.25):
        dim = tuple(draw.builder.choices.shuffled(range(x.rank))[:2])
    return draw.with_dim((x,), dim, **draw.maybe(0.45, keepdim=(True, True, True, False)), **kwargs)


@configurable
def along_dim(draw: Draw, /, dtype: Sequence[str] = (), **options: Sequence[Any]) -> Arguments:
    x = draw.subject(NOT_0D)
    kwargs = draw.maybe(0.4, **options) | (draw.maybe_dtype(0.12, dtype) if dtype else {})
    return draw.with_dim((x,), draw.dim(x.rank), **kwargs)


def sort(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x,), {"dim": draw.dim(x.rank), "stable": True, **draw.maybe(0.4, descending=(True,))}


def topk(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    dim = draw.dim(x.rank)
    return draw.with_dim((x, draw.pick(range(1, min(x.shape[dim], 4) + 1))), dim, **draw.maybe(0.3, largest=(False,)))


def normalisation(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    weight = (draw.builder.exactly(x.shape[-1:], x.dtype),) if draw.chance(0.5) else ()
    return (x, x.shape[-1:], *weight), draw.maybe(0.4, eps=(1e-6, 1e-3))


# ---- matrix products ----


@configurable
def product(draw: Draw, ranks: range, batched: bool = False, added: bool = False) -> Arguments:
    x, builder = draw.subject(ranks), draw.builder
    columns = inputs.size(builder.choices)
    batch = x.shape[:-2] if batched or draw.chance(0.5) else ()
    vector = len(ranks) > 1 and draw.chance(0.15)
    y = builder.exactly(x.shape[-1:] if vector else (*batch, x.shape[-1], columns), x.dtype)
    if not added:
        return (x, y), {}
    bias = builder.exactly(draw.pick(((columns,), (*x.shape[:-1], columns))), x.dtype)
    return (bias, x, y), draw.maybe(0.25, alpha=(2, -1, 0.5), beta=(2, 0, 0.5))


@configurable
def with_vector(draw: Draw, ranks: range) -> Arguments:
    x = draw.subject(ranks)
    return (x, draw.builder.exactly(x.shape[-1:], x.dtype)), {}


def linear(draw: Draw) -> Arguments:
    x, features = draw.subject(NOT_0D), inputs.size(draw.builder.choices)
    weight = draw.builder.exactly((features, x.shape[-1]), x.dtype)
    return (x, weight, *((draw.builder.exactly((features,), x.dtype),) if draw.chance(0.5) else ())), {}


# ---- views and layout ----


def reshape(draw: Draw) -> Arguments:
    x = draw.subject()
    sizes, left = list(x.shape), math.prod(x.shape)
    if not left:
        sizes.reverse()
    elif draw.chance(0.8):
        sizes = []
        for _ in range(draw.pick((1, 0, 1, 2))):
            sizes.append(draw.pick([factor for factor in range(1, 9) if left % factor == 0]))
            left //= sizes[-1]
        sizes = draw.builder.choices.shuffled([*sizes, left])
    if sizes and left and draw.chance(0.35):
        sizes[draw.pick(range(len(sizes)))] = -1
    return draw.sizes(x, sizes)


def permute(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return draw.sizes(x, draw.builder.choices.shuffled(range(x.rank)))


def two_dims(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x, draw.dim(x.rank), draw.dim(x.rank)), {}


def flatten(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, *sorted(draw.pick(range(max(x.rank, 1))) for _ in range(draw.pick((0, 1, 2))))), {}


def squeeze(draw: Draw) -> Arguments:
    x = draw.subject()
    return ((x,) if draw.chance(0.4) else (x, draw.dim(x.rank))), {}


def unsqueeze(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    return (x, draw.dim(x.rank + 1)), {}


def expand(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    sizes = [draw.pick((2, 3, 1)) if size == 1 else draw.pick((size, size, -1)) for size in x.shape]
    return draw.sizes(x, [draw.pick((2, 1, 3)), *sizes] if draw.chance(0.5) else sizes)


def broadcast(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    sizes = [draw.pick((2, 3)) if size == 1 else size for size in x.shape]
    return (x, draw.builder.symbolic([draw.pick((2, 3)), *sizes] if draw.chance(0.6) else sizes)), {}


def repeat(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    return draw.sizes(x, [draw.pick((1, 1, 2)) for _ in range(x.rank + draw.chance(0.3))])


def narrow(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    dim = draw.dim(x.rank)
    start = draw.pick(range(x.shape[dim]))
    return (x, dim, start, draw.pick(range(1, x.shape[dim] - start + 1))), {}


def select(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    dim = draw.dim(x.rank)
    return (x, dim, draw.pick(range(-x.shape[dim], x.shape[dim]))), {}


def unfold(draw: Draw) -> Arguments:
    x = draw.subject(range(1, 4))
    dim = draw.dim(x.rank)
    return (x, dim, draw.pick(range(1, min(x.shape[dim], 4) + 1)), draw.pick((1, 2, 3))), {}


def flip(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x, (draw.dim(x.rank),)), {}


def roll(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x, draw.pick((1, -1, 2, 0)), *((draw.dim(x.rank),) if draw.chance(0.8) else ())), {}


def pad(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    amounts = tuple(draw.pick((0, 1, 0, 2, -1)) for _ in range(2 * draw.pick((1, min(x.rank, 2)))))
    return (x, amounts), ({"value": draw.number(x.dtype)} if draw.chance(0.4) else {})


# ---- joining and splitting ----


@configurable
def join(draw: Draw, new_dim: bool) -> Arguments:
    x = draw.subject(range(4) if new_dim else NOT_0D)
    dim = draw.dim(x.rank + new_dim)

    def fits(other: Value) -> bool:
        if new_dim or other.rank != x.rank:
            return other.shape == x.shape and other.dtype == x.dtype
        return resized(other.shape, dim, 0) == resized(x.shape, dim, 0) and other.dtype == x.dtype

    parts = [x]
    for _ in range(draw.pick((1, 1, 1, 2, 0))):
        found = draw.builder.existing(lambda other: fits(other) and (other not in parts or draw.chance(0.3)))
        shape = x.shape if new_dim else resized(x.shape, dim, inputs.size(draw.builder.choices))
        parts.append(found or draw.builder.exactly(shape, draw.builder.dtype(like=x.dtype)))
    parts = draw.builder.choices.shuffled(parts)
    return ((parts,), {}) if dim == 0 and draw.chance(0.5) else draw.with_dim((parts,), dim)


def split(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    dim = draw.dim(x.rank)
    size = x.shape[dim]
    first = draw.pick(range(size + 1))
    return draw.with_dim((x, [first, size - first] if draw.chance(0.4) else -(-size // draw.pick((2, 2, 3, 1)))), dim)


def chunk(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return draw.with_dim((x, draw.pick((2, 2, 3, 1))), draw.dim(x.rank))


# ---- indexing and scatter ----


def _slice(draw: Draw, size: int) -> slice:
    start = draw.pick((None, None, 0, 1, size // 2, -1, -2))
    stop = draw.pick((None, None, None, size, size // 2 or None, size - 1 or None, -1, size + 1))
    return slice(start, stop, draw.pick((None, None, None, None, 2, 3)))


def _basic_index(draw: Draw, shape: Shape) -> Any:
    def one(size: int) -> Any:
        if size and draw.chance(0.3):
            return draw.pick(range(-size, size))
        return slice(None) if draw.chance(0.2) else _slice(draw, size)

    if not shape:
        return draw.pick((..., None))
    if draw.chance(0.2):
        return (..., one(shape[-1]))
    index = [one(size) for size in shape[: draw.pick(range(1, len(shape) + 1))]]
    if draw.chance(0.1):
        index.insert(draw.pick(range(len(index) + 1)), None)
    return index[0] if len(index) == 1 else tuple(index)


def subscript(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, _basic_index(draw, x.shape)), {}


def _tensor_index(draw: Draw, x: Value, unique: bool) -> Any:
    dim = draw.pick(range(x.rank))
    index = draw.builder.indices((draw.pick((2, 1, 3)),), x.shape[dim], unique)
    return (*[slice(None)] * dim, index) if dim else index


def tensor_subscript(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x, _tensor_index(draw, x, unique=False)), {}


def _source(draw: Draw, x: Value, shape: Shape) -> Value:
    return draw.builder.exactly(shape, draw.builder.dtype(like=x.dtype))


def assign(draw: Draw) -> Arguments:
    x = draw.builder.destination(draw.dtypes)
    if x.rank and draw.chance(0.15):
        mask = draw.chance(0.5)
        index = draw.builder.exactly(x.shape, "bool") if mask else _tensor_index(draw, x, unique=True)
        return (x, index, draw.number(x.dtype)), {}
    index = _basic_index(draw, x.shape)
    return (x, index, draw.number(x.dtype) if draw.chance(0.3) else _source(draw, x, tuple(x.real[index].shape))), {}


def copy(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.partner(x) if draw.chance(0.4) else _source(draw, x, x.shape)), {}


@configurable
def by_index(
    draw: Draw, /, source: bool = False, fill: bool = False, unique: bool = False, **options: Sequence[Any]
) -> Arguments:
    x = draw.subject(NOT_0D)
    dim, count = draw.dim(x.rank), draw.pick((2, 1, 3))
    args: list[Any] = [x, dim, draw.builder.indices((count,), x.shape[dim], unique)]
    if source:
        args.append(draw.builder.exactly(resized(x.shape, dim, count), x.dtype))
    return ([*args, draw.number(x.dtype)] if fill else args), draw.maybe(0.3, **options)


@configurable
def by_element(draw: Draw, /, source: bool = False, unique: bool = False, **required: Sequence[Any]) -> Arguments:
    x = draw.subject(NOT_0D)
    dim = draw.dim(x.rank)
    shape = resized(tuple(min(size, 4) for size in x.shape), dim, draw.pick((1, 1, 2) if unique else (2, 1, 3)))
    args = [x, dim, draw.builder.indices(shape, x.shape[dim])]
    return ([*args, draw.builder.exactly(shape, x.dtype)] if source else args), draw.maybe(1.0, **required)


def index_put(draw: Draw) -> Arguments:
    x, accumulate, count = draw.subject(NOT_0D), draw.chance(0.5), draw.pick((2, 1, 3))
    index = draw.builder.indices((count,), x.shape[0], unique=not accumulate)
    values = draw.builder.exactly(resized(x.shape, 0, count), x.dtype)
    return (x, (index,), values), ({"accumulate": True} if accumulate else {})


def embedding(draw: Draw) -> Arguments:
    table = draw.subject(range(2, 3))
    return (draw.builder.indices(draw.pick(((2,), (3,), (2, 2))), table.shape[0]), table), {}


def select_scatter(draw: Draw) -> Arguments:
    (x, dim, index), _ = select(draw)
    return (x, draw.builder.exactly(tuple(x.real.select(dim, index).shape), x.dtype), dim, index), {}


def slice_scatter(draw: Draw) -> Arguments:
    (x, dim, start, length), _ = narrow(draw)
    return (x, draw.builder.exactly(resized(x.shape, dim, length), x.dtype), dim, start, start + length), {}


# ---- casts and constructors ----


def cast(draw: Draw) -> Arguments:
    x = draw.subject()
    dtype = Constant(draw.builder.any_dtype(FLOAT_VALUED if x.dtype in FLOAT_VALUED and draw.chance(0.6) else DTYPES))
    kwargs = draw.maybe(0.12, copy=(True,))
    return ((x,), {"dtype": dtype, **kwargs}) if draw.chance(0.3) else ((x, dtype), kwargs)


@configurable
def named_cast(draw: Draw, dtype: str) -> Arguments:
    draw.builder.any_dtype((dtype,))
    return (draw.subject(),), {}


def like_other(draw: Draw) -> Arguments:
    return (draw.subject(), draw.builder.tensor()), {}


def _constructed_dtype(draw: Draw, among: Sequence[str] = DTYPES) -> tuple[str, dict[str, Any]]:
    dtype = draw.builder.dtype(among)
    return dtype, ({} if dtype == "float32" and draw.chance(0.7) else {"dtype": Constant(dtype)})


@configurable
def constructor(draw: Draw, filled: bool = False) -> Arguments:
    dtype, kwargs = _constructed_dtype(draw)
    return (draw.builder.symbolic(draw.builder.shape()), *((draw.number(dtype),) if filled else ())), kwargs


@configurable
def constructor_like(draw: Draw, filled: bool = False, shaped: bool = False) -> Arguments:
    x, kwargs = draw.subject(), draw.maybe_dtype(0.15)
    fill = (draw.number(kwargs["dtype"].name if kwargs else x.dtype),) if filled else ()
    return (x, *((draw.builder.symbolic(draw.builder.shape()),) if shaped else ()), *fill), kwargs


def arange(draw: Draw) -> Arguments:
    (count,), start, step = draw.builder.shape(range(1, 2)), draw.pick((0, 0, 1, -2)), draw.pick((1, 1, 2))
    wide = ("int64", "int32", "float32", "float64")
    bounds = (count,) if (start, step) == (0, 1) else (start, start + count * step, step)
    return bounds, _constructed_dtype(draw, wide if count > 50 else SIGNED)[1]


def eye(draw: Draw) -> Arguments:
    return (inputs.size(draw.builder.choices),), _constructed_dtype(draw)[1]


def constant(draw: Draw) -> Arguments:
    dtype = draw.builder.dtype()
    values = [draw.number(dtype) for _ in range(draw.pick((1, 2, 3)))]
    return (values[0] if draw.chance(0.5) else values,), {"dtype": Constant(dtype)}


def with_literals(*choices: Sequence[Any], ranks: range = ANY_RANK) -> Sampler:
    return lambda draw: ((draw.subject(ranks), *map(draw.pick, choices)), {})


def like_existing(draw: Draw) -> Arguments:
    """x.reshape_as(y), where y has as many elements."""
    x = draw.subject()
    return (x, draw.builder.exactly(draw.pick((x.shape, x.shape[::-1], (math.prod(x.shape),))), x.dtype)), {}


def expand_as(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    return (x, draw.builder.exactly((2, *(max(size, draw.pick((1, 2))) for size in x.shape)), x.dtype)), {}


def unflatten(draw: Draw) -> Arguments:
    x = draw.subject(range(1, 4))
    dim = draw.dim(x.rank)
    return (x, dim, (draw.pick([factor for factor in (1, 2, 3, 4) if x.shape[dim] % factor == 0]), -1)), {}


def tile(draw: Draw) -> Arguments:
    x = draw.subject(range(4))
    return (x, tuple(draw.pick((1, 2)) for _ in range(draw.pick((1, 2))))), {}


def repeat_interleave(draw: Draw) -> Arguments:
    x = draw.subject(NOT_0D)
    return (x, draw.pick((2, 1, 3))), {"dim": draw.dim(x.rank)}


def take_along_dim(draw: Draw) -> Arguments:
    x = draw.subject(range(1, 3))
    dim = draw.dim(x.rank)
    return (x, draw.builder.indices(resized(x.shape, dim, 2), x.shape[dim]), dim), {}


def stack_of_two(draw: Draw) -> Arguments:
    x = draw.subject(range(1, 4))
    return ([x, draw.builder.exactly(x.shape, x.dtype)],), {}
