"""The ops that programs are made of. One row is one op; within a group, simpler ops come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from magi_fuzz.generators import families as f
from magi_fuzz.generators import layers
from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.program.dtypes import BITS, DTYPES, FLOATS, INTEGERS, NUMBERS, SIGNED
from magi_fuzz.program.steps import Constant


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    family: f.Family
    dtypes: Sequence[str] = field(default_factory=lambda: DTYPES)
    # t: torch.name, m: x.name(), F: F.name, _: x.name_(), i: F.name(inplace=True)
    forms: str = "tm"
    operator: str | None = None
    weight: int = 2
    # Whether small dyadic operands give a result with no rounding.
    exact: bool = True
    # Whether eager defines the result for all arguments that it accepts.
    total: bool = True

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        owners = [owner for form, owner in (("m", "Tensor"), ("t", "torch"), ("F", "F")) if form in self.forms]
        operators = [f"operator.{self.operator}"] * 2 if self.operator else []
        return (*operators, *(f"{owner}.{self.name}" for owner in owners))

    @cached_property
    def in_place_spellings(self) -> tuple[str, ...]:
        found = [f"Tensor.{self.name}_"] if "_" in self.forms else []
        if found and self.operator not in (None, "neg", "invert"):
            found.append(f"operator.i{str(self.operator).rstrip('_')}")
        return (*found, f"F.{self.name}") if "i" in self.forms else tuple(found)

    def emit(self, builder: Builder, in_place: bool = False) -> Value | list[Value] | None:
        spelling = builder.choices.pick(self.in_place_spellings if in_place else self.spellings)
        args, kwargs = self.family(f.Draw(builder, spelling, self.dtypes, in_place))
        if in_place and spelling.startswith("F."):
            kwargs["inplace"] = True
        if spelling.startswith("Tensor.") and not (isinstance(args[0], Value) and args[0].dtype):
            raise Rejected
        result: Value | list[Value] | None = builder.emit(
            spelling, args, kwargs, total=self.total and "dtype" not in kwargs
        )
        return result


UNARY = f.unary()
BINARY = f.binary()
TENSOR_BINARY = f.binary(numbers=False)
SCALED = f.binary(alpha=(2, -1, 3, 1))
EXTREMUM = f.reduction()
EXTREME_VALUE = f.reduction(several=True)
SPREAD = f.reduction(several=True, correction=(0, 1))
SOFTMAX = f.along_dim(dtype=FLOATS)
TRIANGLE = f.unary(f.MATRICES, diagonal=(1, -1, 0))
CONSTRUCTOR = f.constructor()
CONSTRUCTOR_LIKE = f.constructor_like()
NEW_CONSTRUCTOR = f.constructor_like(shaped=True)
FORMATS = (Constant("contiguous_format"), Constant("preserve_format"))


def _inexact(name: str, weight: int = 1) -> Op:
    return Op(name, UNARY, NUMBERS, "tm_", weight=weight, exact=False)


def _activation(name: str, forms: str = "Fi", family: f.Family = UNARY, weight: int = 2) -> Op:
    return Op(name, family, FLOATS, forms, weight=weight, exact=False)


GROUPS: dict[str, tuple[Op, ...]] = {
    "arithmetic": (
        Op("add", SCALED, forms="tm_", operator="add", weight=12),
        Op("sub", SCALED, NUMBERS, "tm_", "sub", weight=6),
        Op("mul", BINARY, forms="tm_", operator="mul", weight=12),
        Op("div", f.binary(rounding_mode=("floor", "trunc", None)), NUMBERS, "tm_", "truediv", 6, False, False),
        Op("floor_divide", BINARY, NUMBERS, "tm_", "floordiv", weight=1, total=False),
        Op("remainder", BINARY, NUMBERS, "tm_", "mod", weight=1, total=False),
        Op("fmod", BINARY, NUMBERS, "tm_", weight=1, total=False),
        Op("pow", f.power, NUMBERS, "tm_", "pow"),
        Op("maximum", TENSOR_BINARY),
        Op("minimum", TENSOR_BINARY),
        Op("atan2", TENSOR_BINARY, FLOATS, weight=1, exact=False),
        Op("copysign", BINARY, FLOATS, weight=1),
        Op("addcmul", f.ternary(value=(2, -1)), SIGNED, "tm_", weight=1),
        Op("lerp", f.ternary(), FLOATS, "tm_", weight=1, exact=False),
        Op("rsub", SCALED, NUMBERS, "t", weight=1),
        Op("true_divide", BINARY, NUMBERS, "tm", weight=1, exact=False),
        Op("addcdiv", f.ternary(value=(2, -1)), FLOATS, "tm_", weight=1, exact=False),
        *(Op(name, TENSOR_BINARY, NUMBERS, weight=1) for name in ("fmax", "fmin")),
        *(Op(name, TENSOR_BINARY, FLOATS, weight=1, exact=False) for name in ("hypot", "logaddexp")),
        Op("neg", UNARY, NUMBERS, "tm_", "neg", weight=5),
    ),
    "unary": (
        Op("relu", UNARY, NUMBERS, "tmF_i", weight=6),
        Op("abs", UNARY, NUMBERS, "tm_", weight=3),
        Op("sign", UNARY, NUMBERS, "tm_", weight=1),
        Op("square", UNARY, NUMBERS, "tm_", weight=1),
        *(Op(name, UNARY, NUMBERS, "tm_", weight=1) for name in ("floor", "ceil", "trunc", "round")),
        Op("clamp", f.clamp, NUMBERS, "tm_", weight=3),
        Op("clamp_min", f.with_number, NUMBERS, "tm_", weight=1),
        Op("clamp_max", f.with_number, NUMBERS, "tm_", weight=1),
        Op("nan_to_num", f.unary(nan=(1.0,), posinf=(9.0,)), FLOATS, "tm_", weight=1),
        *(_inexact(name, weight=3) for name in ("sigmoid", "tanh", "exp")),
        *(_inexact(name, weight=2) for name in ("sin", "cos", "sqrt", "rsqrt", "reciprocal", "log")),
        *(_inexact(name) for name in ("erf", "log1p", "expm1", "exp2", "log2", "atan")),
        *(_inexact(name) for name in ("log10", "tan", "sinh", "cosh", "asinh", "asin", "acos", "erfc")),
        Op("frac", UNARY, FLOATS, "tm_", weight=1),
        _activation("silu", weight=3),
        _activation("gelu", "F", f.unary(approximate=("tanh", "none")), weight=3),
        _activation("leaky_relu", family=f.unary(negative_slope=(0.5, 0.2))),
        _activation("hardtanh", family=f.unary(min_val=(-2.0, 0.0), max_val=(2.0, 6.0)), weight=1),
        _activation("elu", weight=1),
        *(_activation(name, weight=1) for name in ("relu6", "selu", "celu", "mish", "hardswish", "hardsigmoid")),
        *(_activation(name, "F", weight=1) for name in ("softplus", "logsigmoid", "softsign", "softshrink")),
        _activation("threshold", family=f.with_literals((0.0, 1.0), (0.0, -1.0)), weight=1),
    ),
    "logic": (
        *(Op(name, BINARY, operator=name) for name in ("lt", "gt", "le", "ge", "eq", "ne")),
        Op("where", f.where, forms="t", weight=5),
        Op("masked_fill", f.masked_fill, forms="tm_", weight=3, total=False),
        *(Op(f"logical_{name}", TENSOR_BINARY, weight=1) for name in ("and", "or", "xor")),
        Op("logical_not", UNARY, weight=1),
        *(Op(name, UNARY, FLOATS, weight=1) for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf")),
        Op("bitwise_and", BINARY, BITS, "tm_", "and_", weight=1),
        Op("bitwise_or", BINARY, BITS, "tm_", "or_", weight=1),
        Op("bitwise_xor", BINARY, BITS, "tm_", "xor", weight=1),
        Op("bitwise_not", UNARY, BITS, "tm_", "invert", weight=1),
        Op("bitwise_left_shift", f.shift, INTEGERS, "tm_", "lshift", weight=1, total=False),
        Op("bitwise_right_shift", f.shift, INTEGERS, "tm_", "rshift", weight=1, total=False),
    ),
    "reduction": (
        Op("sum", f.reduction(several=True, dtype=NUMBERS), weight=8),
        Op("mean", f.reduction(several=True, dtype=FLOATS), FLOATS, weight=4, exact=False),
        Op("prod", f.reduction(dtype=NUMBERS), weight=1),
        Op("amax", EXTREME_VALUE, weight=3),
        Op("amin", EXTREME_VALUE),
        *(Op(name, EXTREMUM, NUMBERS, weight=1) for name in ("max", "min", "argmax", "argmin")),
        *(Op(name, EXTREMUM, weight=1) for name in ("any", "all")),
        *(Op(name, SPREAD, FLOATS, weight=1, exact=False) for name in ("var", "std")),
        Op("logsumexp", f.along_dim(keepdim=(True,)), FLOATS, weight=1, exact=False),
        Op("cumsum", f.along_dim(dtype=NUMBERS), forms="tm"),
        Op("cumprod", f.along_dim(), NUMBERS, weight=1),
        Op("softmax", SOFTMAX, FLOATS, "tmF", weight=3, exact=False),
        Op("log_softmax", SOFTMAX, FLOATS, "tmF", weight=1, exact=False),
        Op("layer_norm", f.normalisation, FLOATS, "F", weight=1, exact=False),
        Op("rms_norm", f.normalisation, FLOATS, "F", weight=1, exact=False),
        Op("nansum", f.reduction(several=True), FLOATS, weight=1),
        Op("count_nonzero", f.along_dim(), weight=1),
        Op("var_mean", SPREAD, FLOATS, "t", weight=1, exact=False),
        Op("norm", f.along_dim(p=(1, 2), keepdim=(True,)), FLOATS, weight=1, exact=False),
        Op("normalize", f.unary(f.MATRICES, p=(1.0,), dim=(0, -1)), FLOATS, "F", weight=1, exact=False),
        Op("argsort", f.sort, NUMBERS, weight=1),
        Op("sort", f.sort, NUMBERS, weight=1),
        Op("topk", f.topk, NUMBERS, weight=1),
    ),
    # Floats only: CUDA has no integer matrix products.
    "matmul": (
        Op("matmul", f.product(f.NOT_0D), FLOATS, operator="matmul", weight=6),
        Op("mm", f.product(range(2, 3)), FLOATS, weight=3),
        Op("bmm", f.product(range(3, 4), batched=True), FLOATS),
        Op("addmm", f.product(range(2, 3), added=True), FLOATS),
        Op("baddbmm", f.product(range(3, 4), batched=True, added=True), FLOATS, weight=1),
        Op("linear", f.linear, FLOATS, "F", weight=4),
        Op("mv", f.with_vector(range(2, 3)), FLOATS, weight=1),
        Op("dot", f.with_vector(range(1, 2)), FLOATS, weight=1),
        Op("outer", f.with_vector(range(1, 2)), FLOATS, weight=1),
        Op("einsum", layers.einsum, FLOATS, "t", weight=1),
    ),
    "layer": (
        Op("conv2d", layers.convolution(2), FLOATS, "F", weight=4),
        Op("conv1d", layers.convolution(1), FLOATS, "F"),
        Op("conv_transpose2d", layers.convolution(2, transposed=True), FLOATS, "F", weight=1),
        Op("batch_norm", layers.batch_norm, FLOATS, "F", weight=3, exact=False),
        Op("group_norm", layers.group_norm, FLOATS, "F", weight=1, exact=False),
        Op("max_pool2d", layers.pool(2, stride=(1,), padding=(1,), ceil_mode=(True,)), FLOATS, "F"),
        Op(
            "avg_pool2d",
            layers.pool(2, stride=(1,), padding=(1,), count_include_pad=(False,)),
            FLOATS,
            "F",
            exact=False,
        ),
        Op("adaptive_avg_pool2d", layers.pool(2), FLOATS, "F", weight=1, exact=False),
        Op("scaled_dot_product_attention", layers.attention, FLOATS, "F", exact=False),
        Op("glu", f.along_dim(), FLOATS, "F", weight=1, exact=False),
        *(Op(name, layers.loss, FLOATS, "F", weight=1, exact=False) for name in ("mse_loss", "l1_loss")),
    ),
    "view": (
        Op("getitem", f.subscript, forms="", operator="getitem", weight=9),
        Op("view", f.reshape, forms="m", weight=4),
        Op("reshape", f.reshape, weight=4),
        Op("t", f.unary(range(3))),
        Op("transpose", f.two_dims, weight=3),
        Op("movedim", f.two_dims, weight=1),
        Op("permute", f.permute, weight=3),
        Op("flatten", f.flatten),
        Op("squeeze", f.squeeze),
        Op("unsqueeze", f.unsqueeze, weight=3),
        Op("expand", f.expand, forms="m", weight=3),
        Op("broadcast_to", f.broadcast, weight=1),
        Op("narrow", f.narrow),
        Op("select", f.select),
        Op("diagonal", f.unary(f.MATRICES, offset=(1, -1)), weight=1),
        Op("unfold", f.unfold, forms="m", weight=1),
        Op("detach", UNARY, weight=1),
        Op("swapaxes", f.two_dims, weight=1),
        Op("unflatten", f.unflatten, weight=1),
        Op("ravel", UNARY, weight=1),
        Op("reshape_as", f.like_existing, forms="m", weight=1),
        Op("expand_as", f.expand_as, forms="m", weight=1),
    ),
    "copy": (
        Op("clone", f.unary(memory_format=FORMATS), weight=6),
        Op("contiguous", UNARY, forms="m", weight=5),
        Op("copy", f.copy, forms="_", weight=10, total=False),
        Op("setitem", f.assign, forms="", operator="setitem", weight=3, total=False),
        Op("fill", f.with_number, forms="_", total=False),
        Op("zero", UNARY, forms="_"),
        Op("repeat", f.repeat, forms="m", weight=1),
        Op("tile", f.tile, weight=1),
        Op("repeat_interleave", f.repeat_interleave, weight=1),
        Op("diag_embed", f.unary(range(1, 3), offset=(1, -1)), weight=1),
        Op("flip", f.flip, weight=1),
        Op("roll", f.roll, weight=1),
        Op("pad", f.pad, forms="F", weight=1),
        Op("tril", TRIANGLE, forms="tm_", weight=1),
        Op("triu", TRIANGLE, forms="tm_", weight=1),
    ),
    "join": (
        Op("cat", f.join(new_dim=False), forms="t", weight=8),
        Op("stack", f.join(new_dim=True), forms="t", weight=3),
        Op("split", f.split, weight=4),
        Op("chunk", f.chunk),
        Op("unbind", f.along_dim(), weight=1),
        Op("tensor_split", f.chunk, weight=1),
        *(Op(name, f.stack_of_two, forms="t", weight=1) for name in ("hstack", "vstack")),
    ),
    "index": (
        Op("getitem", f.tensor_subscript, forms="", operator="getitem", weight=3),
        Op("index_select", f.by_index(), weight=3),
        Op("gather", f.by_element(), weight=3),
        Op("take_along_dim", f.take_along_dim, weight=1),
        Op("embedding", f.embedding, FLOATS, "F", weight=1),
        Op("scatter", f.by_element(source=True, unique=True), forms="tm_", total=False),
        Op("scatter_add", f.by_element(source=True), NUMBERS, "tm_"),
        Op("scatter_reduce", f.by_element(source=True, reduce=("sum", "amax", "amin")), NUMBERS, "tm_", weight=1),
        Op("index_add", f.by_index(source=True, alpha=(2,)), NUMBERS, "tm_", weight=1),
        Op("index_copy", f.by_index(source=True, unique=True), forms="tm_", weight=1, total=False),
        Op("index_fill", f.by_index(fill=True), forms="tm_", weight=1),
        Op("index_put", f.index_put, forms="tm_", total=False),
        Op("select_scatter", f.select_scatter, weight=1),
        Op("slice_scatter", f.slice_scatter, weight=1),
    ),
    "cast": (
        Op("to", f.cast, forms="m", weight=10, total=False),
        Op("float", f.named_cast("float32"), forms="m", weight=4),
        Op("double", f.named_cast("float64"), forms="m"),
        Op("half", f.named_cast("float16"), forms="m"),
        Op("bfloat16", f.named_cast("bfloat16"), forms="m"),
        Op("long", f.named_cast("int64"), forms="m", total=False),
        Op("int", f.named_cast("int32"), forms="m", total=False),
        Op("bool", f.named_cast("bool"), forms="m", weight=1),
        Op("type_as", f.like_other, forms="m", weight=1, total=False),
    ),
    "constructor": (
        Op("zeros", CONSTRUCTOR, forms="t", weight=3),
        Op("ones", CONSTRUCTOR, forms="t", weight=3),
        Op("full", f.constructor(filled=True), forms="t", weight=4),
        Op("zeros_like", CONSTRUCTOR_LIKE, forms="t"),
        Op("ones_like", CONSTRUCTOR_LIKE, forms="t"),
        Op("full_like", f.constructor_like(filled=True), forms="t"),
        Op("new_zeros", NEW_CONSTRUCTOR, forms="m", weight=1),
        Op("new_ones", NEW_CONSTRUCTOR, forms="m", weight=1),
        Op("new_full", f.constructor_like(filled=True, shaped=True), forms="m", weight=1),
        Op("arange", f.arange, forms="t"),
        Op("eye", f.eye, forms="t", weight=1),
        Op("tensor", f.constant, forms="t"),
    ),
}
OPS = tuple(op for group in GROUPS.values() for op in group)
ROW_OF = {spelling: op for op in reversed(OPS) for spelling in op.spellings + op.in_place_spellings}
