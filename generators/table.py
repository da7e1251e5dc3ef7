"""The ops that programs are made of. One row is one op; within a group, simpler ops come first.

It does not import torch, since the parent process reads the rows too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Flag, auto
from functools import cached_property
from typing import TYPE_CHECKING

from magi_fuzz.generators import layers
from magi_fuzz.generators import samplers as s
from magi_fuzz.generators.choices import Rejected
from magi_fuzz.program import semantics
from magi_fuzz.program.dtypes import ARITHMETIC, BITS, DTYPES, FLOATS, INTEGERS, NUMBERS, SIGNED
from magi_fuzz.program.steps import Constant

if TYPE_CHECKING:
    from magi_fuzz.generators.builder import Builder, Value

# What an op is like if nearly any fault can be shown with it, so that it tells no two apart.
COMMONPLACE = ""


class Form(Flag):
    METHOD = auto()  # x.name()
    TORCH = auto()  # torch.name(x)
    F = auto()  # F.name(x)
    IN_PLACE = auto()  # x.name_()
    INPLACE_KEYWORD = auto()  # F.name(x, inplace=True)


METHOD, TORCH, F, IN_PLACE, INPLACE_KEYWORD = Form
PURE, ALSO_IN_PLACE, OPERATOR = METHOD | TORCH, METHOD | TORCH | IN_PLACE, Form(0)


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    sampler: s.Sampler
    dtypes: Sequence[str]
    forms: Form = PURE
    _: KW_ONLY
    # Its name in the module `operator`.
    operator: str | None = None
    weight: int = 2
    # Whether small dyadic operands give a result with no rounding.
    exact: bool = True
    # Whether eager defines the result for all arguments that it accepts, which spares the generator its checks.
    total: bool = True
    undefined: semantics.Undefined | None = None
    # The classes in `semantics` that it joins. An op in none may cancel inside, and gets the widest allowance.
    rounding: Sequence[set[str]] = ()
    # Whether it takes no tensor to learn its device from.
    is_factory: bool = False
    # Faults of the compiler that differ only in ops which are like one word count as one.
    like: str | None = None
    # Other names that it has in an ATen graph. It is favoured for a pass that mentions one.
    traces_to: str = ""
    group: str = ""

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        owners = {METHOD: "Tensor", TORCH: "torch", F: "F"}
        operators = [f"operator.{self.operator}"] * 2 if self.operator else []
        return (*operators, *(f"{owner}.{self.name}" for form, owner in owners.items() if form in self.forms))

    @cached_property
    def in_place_spellings(self) -> tuple[str, ...]:
        found = [f"Tensor.{self.name}_"] if IN_PLACE in self.forms else []
        if found and self.operator not in (None, "neg", "invert"):
            found.append(f"operator.i{str(self.operator).rstrip('_')}")
        return (*found, f"F.{self.name}") if INPLACE_KEYWORD in self.forms else tuple(found)

    def emit(self, builder: Builder, in_place: bool = False) -> Value | list[Value] | None:
        spelling = builder.choices.pick(self.in_place_spellings if in_place else self.spellings)
        args, kwargs = self.sampler(s.Draw(builder, spelling, self.dtypes, in_place))
        if in_place and spelling.startswith("F."):
            kwargs["inplace"] = True
        if spelling.startswith("Tensor.") and not getattr(args[0], "dtype", None):
            raise Rejected
        total = self.total and "dtype" not in kwargs
        result: Value | list[Value] | None = builder.emit(spelling, args, kwargs, total=total)
        return result


# `add_ops` keeps all of these up to date.
OPS: list[Op] = []
ROW_OF: dict[str, Op] = {}
# Spellings in the shrinker's order.
RANK_OF: dict[str, int] = {}
LIKE: dict[str, str] = {}
_selections: list[tuple[list[Op], Callable[[Op], object]]] = []


def rows_where(test: Callable[[Op], object]) -> list[Op]:
    """The list also gains the rows that are added later."""
    _selections.append((rows := list(filter(test, OPS)), test))
    return rows


# How often an ordinary program takes an op from each group.
GROUP_WEIGHTS = {"arithmetic": 60, "unary": 36, "logic": 14, "reduction": 20, "matmul": 14, "layer": 6}
GROUP_WEIGHTS |= {"view": 36, "copy": 14, "join": 14, "index": 12, "cast": 16, "constructor": 12}
GROUPS: dict[str, list[Op]] = {group: [] for group in GROUP_WEIGHTS}
# Only programs for a compiler hold these, and neither variation nor the shrinker turns another op into one.
RARE_OPS: list[Op] = []


def add_ops(group: str, *ops: Op) -> None:
    """`group` is one of GROUPS, or "rare"."""
    members = RARE_OPS if group == "rare" else GROUPS[group]
    for op in ops:
        members.append(op := replace(op, group=group, total=op.total and not op.undefined))
        for names in (semantics.UNDISPATCHED, *op.rounding, *([semantics.FACTORIES] if op.is_factory else [])):
            names.add(op.name)
        if op.undefined:
            semantics.UNDEFINED[op.name] = op.undefined
        if op.like is not None:
            LIKE[op.name] = op.like
        if members is RARE_OPS:
            continue
        for rows in (OPS, *(rows for rows, test in _selections if test(op))):
            rows.append(op)
        for spelling in op.spellings + op.in_place_spellings:
            ROW_OF.setdefault(spelling, op)
            RANK_OF.setdefault(spelling, len(RANK_OF))


UNARY = s.unary()
BINARY = s.binary()
TENSOR_BINARY = s.binary(numbers=False)
SCALED = s.binary(alpha=(2, -1, 3, 1))
DIVISION = s.binary(rounding_mode=("floor", "trunc", None))
EXTREMUM = s.reduction()
SHIFT = s.with_literals((1, 0, 2, 3, 7))
EXTREME_VALUE = s.reduction(several=True)
SPREAD = s.reduction(several=True, correction=(0, 1))
SOFTMAX = s.along_dim(dtype=FLOATS)
TRIANGLE = s.unary(s.MATRICES, diagonal=(1, -1, 0))
CONSTRUCTOR = s.constructor()
CONSTRUCTOR_LIKE = s.constructor_like()
NEW_CONSTRUCTOR = s.constructor_like(shaped=True)
MAX_POOL = layers.pool(2, stride=(1,), padding=(1,), ceil_mode=(True,))
AVERAGE_POOL = layers.pool(2, stride=(1,), padding=(1,), count_include_pad=(False,))
FORMATS = (Constant("contiguous_format"), Constant("preserve_format"))
ACTIVATION = F | INPLACE_KEYWORD
CAST, FLASH_ATTENTION = "to_copy convert_element_type", "scaled_dot_product_flash_attention_for_cpu"


def _inexact(name: str, weight: int = 1) -> Op:
    return Op(name, UNARY, NUMBERS, ALSO_IN_PLACE, weight=weight, exact=False)


def _activation(name: str, forms: Form = ACTIVATION, sampler: s.Sampler = UNARY, weight: int = 2) -> Op:
    return Op(name, sampler, FLOATS, forms, weight=weight, exact=False)


add_ops(
    "arithmetic",
    Op("add", SCALED, ARITHMETIC, ALSO_IN_PLACE, operator="add", weight=12, like=COMMONPLACE),
    Op("sub", SCALED, NUMBERS, ALSO_IN_PLACE, operator="sub", weight=6, like=COMMONPLACE),
    Op("mul", BINARY, ARITHMETIC, ALSO_IN_PLACE, operator="mul", weight=12, like=COMMONPLACE),
    Op("div", DIVISION, NUMBERS, ALSO_IN_PLACE, operator="truediv", weight=6, exact=False, total=False),
    Op("floor_divide", BINARY, NUMBERS, ALSO_IN_PLACE, operator="floordiv", weight=1, total=False),
    Op("remainder", BINARY, NUMBERS, ALSO_IN_PLACE, operator="mod", weight=1, total=False),
    Op("fmod", BINARY, NUMBERS, ALSO_IN_PLACE, weight=1, total=False),
    Op("pow", s.power, NUMBERS, ALSO_IN_PLACE, operator="pow"),
    Op("maximum", TENSOR_BINARY, ARITHMETIC),
    Op("minimum", TENSOR_BINARY, ARITHMETIC),
    Op("atan2", TENSOR_BINARY, FLOATS, weight=1, exact=False),
    Op("copysign", BINARY, FLOATS, weight=1),
    Op("addcmul", s.ternary(value=(2, -1)), SIGNED, ALSO_IN_PLACE, weight=1),
    Op("lerp", s.ternary(), FLOATS, ALSO_IN_PLACE, weight=1, exact=False),
    Op("rsub", SCALED, NUMBERS, TORCH, weight=1),
    Op("true_divide", BINARY, NUMBERS, weight=1, exact=False, like="div"),
    Op("addcdiv", s.ternary(value=(2, -1)), FLOATS, ALSO_IN_PLACE, weight=1, exact=False),
    *(Op(name, TENSOR_BINARY, NUMBERS, weight=1) for name in ("fmax", "fmin")),
    *(Op(name, TENSOR_BINARY, FLOATS, weight=1, exact=False) for name in ("hypot", "logaddexp")),
    Op("neg", UNARY, NUMBERS, ALSO_IN_PLACE, operator="neg", weight=5, like=COMMONPLACE),
)
add_ops(
    "unary",
    Op("relu", UNARY, NUMBERS, ALSO_IN_PLACE | ACTIVATION, weight=6),
    Op("abs", UNARY, NUMBERS, ALSO_IN_PLACE, weight=3),
    Op("sign", UNARY, NUMBERS, ALSO_IN_PLACE, weight=1),
    Op("square", UNARY, NUMBERS, ALSO_IN_PLACE, weight=1),
    *(Op(name, UNARY, NUMBERS, ALSO_IN_PLACE, weight=1) for name in ("floor", "ceil", "trunc", "round")),
    Op("clamp", s.clamp, NUMBERS, ALSO_IN_PLACE, weight=3),
    Op("clamp_min", s.with_number, NUMBERS, ALSO_IN_PLACE, weight=1, like="clamp"),
    Op("clamp_max", s.with_number, NUMBERS, ALSO_IN_PLACE, weight=1, like="clamp"),
    Op("nan_to_num", s.unary(nan=(1.0,), posinf=(9.0,)), FLOATS, ALSO_IN_PLACE, weight=1),
    *(_inexact(name, weight=3) for name in ("sigmoid", "tanh", "exp")),
    *(_inexact(name, weight=2) for name in ("sin", "cos", "sqrt", "rsqrt", "reciprocal", "log")),
    *(_inexact(name) for name in ("erf", "log1p", "expm1", "exp2", "log2", "atan")),
    *(_inexact(name) for name in ("log10", "tan", "sinh", "cosh", "asinh", "asin", "acos", "erfc")),
    Op("frac", UNARY, FLOATS, ALSO_IN_PLACE, weight=1),
    _activation("silu", weight=3),
    _activation("gelu", F, s.unary(approximate=("tanh", "none")), weight=3),
    _activation("leaky_relu", sampler=s.unary(negative_slope=(0.5, 0.2))),
    _activation("hardtanh", sampler=s.unary(min_val=(-2.0, 0.0), max_val=(2.0, 6.0)), weight=1),
    _activation("elu", weight=1),
    *(_activation(name, weight=1) for name in ("relu6", "selu", "celu", "mish", "hardswish", "hardsigmoid")),
    *(_activation(name, F, weight=1) for name in ("softplus", "logsigmoid", "softsign", "softshrink")),
    _activation("threshold", sampler=s.with_literals((0.0, 1.0), (0.0, -1.0)), weight=1),
)
add_ops(
    "logic",
    *(Op(name, BINARY, ARITHMETIC, operator=name, like="compare") for name in ("lt", "gt", "le", "ge", "eq", "ne")),
    Op("where", s.where, ARITHMETIC, TORCH, weight=5),
    Op("masked_fill", s.masked_fill, ARITHMETIC, ALSO_IN_PLACE, weight=3, total=False),
    *(Op(f"logical_{name}", TENSOR_BINARY, ARITHMETIC, weight=1) for name in ("and", "or", "xor")),
    Op("logical_not", UNARY, ARITHMETIC, weight=1),
    *(Op(name, UNARY, FLOATS, weight=1) for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf")),
    Op("bitwise_and", BINARY, BITS, ALSO_IN_PLACE, operator="and_", weight=1),
    Op("bitwise_or", BINARY, BITS, ALSO_IN_PLACE, operator="or_", weight=1),
    Op("bitwise_xor", BINARY, BITS, ALSO_IN_PLACE, operator="xor", weight=1),
    Op("bitwise_not", UNARY, BITS, ALSO_IN_PLACE, operator="invert", weight=1),
    Op("bitwise_left_shift", SHIFT, INTEGERS, ALSO_IN_PLACE, operator="lshift", weight=1, total=False),
    Op("bitwise_right_shift", SHIFT, INTEGERS, ALSO_IN_PLACE, operator="rshift", weight=1, total=False),
)
add_ops(
    "reduction",
    Op("sum", s.reduction(several=True, dtype=NUMBERS), ARITHMETIC, weight=8),
    Op("mean", s.reduction(several=True, dtype=FLOATS), FLOATS, weight=4, exact=False),
    Op("prod", s.reduction(dtype=NUMBERS), ARITHMETIC, weight=1),
    Op("amax", EXTREME_VALUE, ARITHMETIC, weight=3, like="extremum"),
    Op("amin", EXTREME_VALUE, ARITHMETIC, like="extremum"),
    *(Op(name, EXTREMUM, NUMBERS, weight=1, like="extremum") for name in ("max", "min")),
    *(Op(name, EXTREMUM, NUMBERS, weight=1, like="argmax") for name in ("argmax", "argmin")),
    *(Op(name, EXTREMUM, ARITHMETIC, weight=1) for name in ("any", "all")),
    *(Op(name, SPREAD, FLOATS, weight=1, exact=False, like="var") for name in ("var", "std")),
    Op("logsumexp", s.along_dim(keepdim=(True,)), FLOATS, weight=1, exact=False),
    Op("cumsum", s.along_dim(dtype=NUMBERS), ARITHMETIC),
    Op("cumprod", s.along_dim(), NUMBERS, weight=1),
    Op("softmax", SOFTMAX, FLOATS, PURE | F, weight=3, exact=False),
    Op("log_softmax", SOFTMAX, FLOATS, PURE | F, weight=1, exact=False, like="softmax"),
    Op("layer_norm", s.normalisation, FLOATS, F, weight=1, exact=False),
    Op("rms_norm", s.normalisation, FLOATS, F, weight=1, exact=False),
    Op("nansum", s.reduction(several=True), FLOATS, weight=1),
    Op("count_nonzero", s.along_dim(), ARITHMETIC, weight=1),
    Op("var_mean", SPREAD, FLOATS, TORCH, weight=1, exact=False, like="var"),
    Op("norm", s.along_dim(p=(1, 2), keepdim=(True,)), FLOATS, weight=1, exact=False),
    Op("normalize", s.unary(s.MATRICES, p=(1.0,), dim=(0, -1)), FLOATS, F, weight=1, exact=False),
    Op("argsort", s.sort, NUMBERS, weight=1, like="sort"),
    Op("sort", s.sort, NUMBERS, weight=1),
    Op("topk", s.topk, NUMBERS, weight=1),
)
# Floats only: CUDA has no integer matrix products.
add_ops(
    "matmul",
    Op("matmul", s.product(s.NOT_0D), FLOATS, operator="matmul", weight=6, traces_to="mm bmm"),
    Op("mm", s.product(range(2, 3)), FLOATS, weight=3, like="matmul"),
    Op("bmm", s.product(range(3, 4), batched=True), FLOATS, like="matmul"),
    Op("addmm", s.product(range(2, 3), added=True), FLOATS, like="matmul"),
    Op("baddbmm", s.product(range(3, 4), batched=True, added=True), FLOATS, weight=1, like="matmul"),
    Op("linear", s.linear, FLOATS, F, weight=4, like="matmul", traces_to="mm addmm"),
    Op("mv", s.with_vector(range(2, 3)), FLOATS, weight=1, like="matmul"),
    Op("dot", s.with_vector(range(1, 2)), FLOATS, weight=1, like="matmul"),
    Op("outer", s.with_vector(range(1, 2)), FLOATS, weight=1),
    Op("einsum", layers.einsum, FLOATS, TORCH, weight=1, like="matmul"),
)
add_ops(
    "layer",
    Op("conv2d", layers.convolution(2), FLOATS, F, weight=4, traces_to="convolution"),
    Op("conv1d", layers.convolution(1), FLOATS, F, traces_to="convolution"),
    Op("conv_transpose1d", layers.convolution(1, transposed=True), FLOATS, F, weight=1, traces_to="convolution"),
    Op("conv_transpose2d", layers.convolution(2, transposed=True), FLOATS, F, weight=1, traces_to="convolution"),
    Op("batch_norm", layers.batch_norm, FLOATS, F, weight=3, exact=False, traces_to="batch_norm_legit_no_training"),
    Op("group_norm", layers.group_norm, FLOATS, F, weight=1, exact=False),
    Op("max_pool2d", MAX_POOL, FLOATS, F, traces_to="max_pool2d_with_indices"),
    Op("avg_pool2d", AVERAGE_POOL, FLOATS, F, exact=False),
    Op("adaptive_avg_pool2d", layers.pool(2), FLOATS, F, weight=1, exact=False),
    Op("scaled_dot_product_attention", layers.attention, FLOATS, F, exact=False, traces_to=FLASH_ATTENTION),
    Op("glu", s.along_dim(), FLOATS, F, weight=1, exact=False),
    *(Op(name, layers.loss, FLOATS, F, weight=1, exact=False) for name in ("mse_loss", "l1_loss")),
)
add_ops(
    "view",
    Op("getitem", s.subscript, DTYPES, OPERATOR, operator="getitem", weight=9, like="view", traces_to="slice"),
    Op("view", s.reshape, DTYPES, METHOD, weight=4, like="view"),
    Op("reshape", s.reshape, DTYPES, weight=4, like="view", traces_to="unsafe_view"),
    Op("t", s.unary(range(3)), DTYPES, like="view"),
    Op("transpose", s.two_dims, DTYPES, weight=3, like="view"),
    Op("movedim", s.two_dims, DTYPES, weight=1, like="view"),
    Op("permute", s.permute, DTYPES, weight=3, like="view"),
    Op("flatten", s.flatten, DTYPES, like="view"),
    Op("squeeze", s.squeeze, DTYPES, like="view"),
    Op("unsqueeze", s.unsqueeze, DTYPES, weight=3, like="view"),
    Op("expand", s.expand, DTYPES, METHOD, weight=3),
    Op("broadcast_to", s.broadcast, DTYPES, weight=1, like="expand"),
    Op("narrow", s.narrow, DTYPES, like="view", traces_to="slice"),
    Op("select", s.select, DTYPES, like="view"),
    Op("diagonal", s.unary(s.MATRICES, offset=(1, -1)), DTYPES, weight=1),
    Op("unfold", s.unfold, DTYPES, METHOD, weight=1),
    Op("detach", UNARY, DTYPES, weight=1, traces_to="alias"),
    Op("swapaxes", s.two_dims, DTYPES, weight=1, like="view"),
    Op("unflatten", s.unflatten, DTYPES, weight=1, like="view"),
    Op("ravel", UNARY, DTYPES, weight=1, like="view"),
    Op("reshape_as", s.like_existing, DTYPES, METHOD, weight=1, like="view"),
    Op("expand_as", s.expand_as, DTYPES, METHOD, weight=1, like="expand"),
)
add_ops(
    "copy",
    Op("clone", s.unary(memory_format=FORMATS), DTYPES, weight=6, like=COMMONPLACE),
    Op("contiguous", UNARY, DTYPES, METHOD, weight=5, like=COMMONPLACE),
    Op("copy", s.copy, DTYPES, IN_PLACE, weight=10, total=False, like=COMMONPLACE),
    Op("setitem", s.assign, DTYPES, OPERATOR, operator="setitem", weight=3, total=False, like=COMMONPLACE),
    Op("fill", s.with_number, DTYPES, IN_PLACE, total=False, like=COMMONPLACE),
    Op("zero", UNARY, DTYPES, IN_PLACE, like=COMMONPLACE),
    Op("repeat", s.repeat, DTYPES, METHOD, weight=1),
    Op("tile", s.tile, DTYPES, weight=1),
    Op("repeat_interleave", s.repeat_interleave, DTYPES, weight=1),
    Op("diag_embed", s.unary(range(1, 3), offset=(1, -1)), DTYPES, weight=1),
    Op("flip", s.flip, DTYPES, weight=1, traces_to="rev"),
    Op("roll", s.roll, DTYPES, weight=1),
    Op("pad", s.pad, DTYPES, F, weight=1, traces_to="constant_pad_nd"),
    Op("tril", TRIANGLE, DTYPES, ALSO_IN_PLACE, weight=1, like="triu"),
    Op("triu", TRIANGLE, DTYPES, ALSO_IN_PLACE, weight=1),
)
add_ops(
    "join",
    Op("cat", s.join(new_dim=False), DTYPES, TORCH, weight=8),
    Op("stack", s.join(new_dim=True), DTYPES, TORCH, weight=3, like="cat"),
    Op("split", s.split, DTYPES, weight=4, like="view", traces_to="split_with_sizes"),
    Op("chunk", s.chunk, DTYPES, like="view"),
    Op("unbind", s.along_dim(), DTYPES, weight=1, like="view"),
    Op("tensor_split", s.chunk, DTYPES, weight=1, like="view"),
    *(Op(name, s.stack_of_two, DTYPES, TORCH, weight=1, like="cat") for name in ("hstack", "vstack")),
)
add_ops(
    "index",
    Op("getitem", s.tensor_subscript, DTYPES, OPERATOR, operator="getitem", weight=3, like="view", traces_to="index"),
    Op("index_select", s.by_index(), DTYPES, weight=3),
    Op("gather", s.by_element(), DTYPES, weight=3),
    Op("take_along_dim", s.take_along_dim, DTYPES, weight=1),
    Op("embedding", s.embedding, FLOATS, F, weight=1),
    Op("scatter", s.by_element(source=True, unique=True), DTYPES, ALSO_IN_PLACE, total=False),
    Op("scatter_add", s.by_element(source=True), NUMBERS, ALSO_IN_PLACE),
    Op("scatter_reduce", s.by_element(source=True, reduce=("sum", "amax", "amin")), NUMBERS, ALSO_IN_PLACE, weight=1),
    Op("index_add", s.by_index(source=True, alpha=(2,)), NUMBERS, ALSO_IN_PLACE, weight=1),
    Op("index_copy", s.by_index(source=True, unique=True), DTYPES, ALSO_IN_PLACE, weight=1, total=False),
    Op("index_fill", s.by_index(fill=True), DTYPES, ALSO_IN_PLACE, weight=1),
    Op("index_put", s.index_put, DTYPES, ALSO_IN_PLACE, total=False),
    Op("select_scatter", s.select_scatter, DTYPES, weight=1, total=False),
    Op("slice_scatter", s.slice_scatter, DTYPES, weight=1, total=False),
)
add_ops(
    "cast",
    Op("to", s.cast, DTYPES, METHOD, weight=10, total=False, traces_to=CAST),
    Op("float", s.named_cast("float32"), DTYPES, METHOD, weight=4, like="to", traces_to=CAST),
    Op("double", s.named_cast("float64"), DTYPES, METHOD, like="to", traces_to=CAST),
    Op("half", s.named_cast("float16"), DTYPES, METHOD, like="to", traces_to=CAST),
    Op("bfloat16", s.named_cast("bfloat16"), DTYPES, METHOD, like="to", traces_to=CAST),
    Op("long", s.named_cast("int64"), DTYPES, METHOD, total=False, like="to", traces_to="to_copy"),
    Op("int", s.named_cast("int32"), DTYPES, METHOD, total=False, like="to", traces_to="to_copy"),
    Op("bool", s.named_cast("bool"), DTYPES, METHOD, weight=1, like="to"),
    Op("type_as", s.like_other, DTYPES, METHOD, weight=1, total=False, like="to"),
)
add_ops(
    "constructor",
    Op("zeros", CONSTRUCTOR, DTYPES, TORCH, weight=3, like="constant"),
    Op("ones", CONSTRUCTOR, DTYPES, TORCH, weight=3, like="constant"),
    Op("full", s.constructor(filled=True), DTYPES, TORCH, weight=4, like="constant"),
    Op("zeros_like", CONSTRUCTOR_LIKE, DTYPES, TORCH, like="constant"),
    Op("ones_like", CONSTRUCTOR_LIKE, DTYPES, TORCH, like="constant"),
    Op("full_like", s.constructor_like(filled=True), DTYPES, TORCH, like="constant"),
    Op("new_zeros", NEW_CONSTRUCTOR, DTYPES, METHOD, weight=1, like="constant"),
    Op("new_ones", NEW_CONSTRUCTOR, DTYPES, METHOD, weight=1, like="constant"),
    Op("new_full", s.constructor_like(filled=True, shaped=True), DTYPES, METHOD, weight=1, like="constant"),
    Op("arange", s.arange, DTYPES, TORCH, traces_to="iota"),
    Op("eye", s.eye, DTYPES, TORCH, weight=1),
    Op("tensor", s.constant, DTYPES, TORCH, like="constant", traces_to="lift_fresh_copy"),
)
