"""Ops that passes seldom look for, but that a compiler must decompose or lower like any other."""

from __future__ import annotations

from collections.abc import Sequence

from magi_fuzz.generators import layers
from magi_fuzz.generators import samplers as s
from magi_fuzz.generators.choices import Rejected
from magi_fuzz.generators.samplers import Arguments, Draw
from magi_fuzz.generators.table import BINARY, TENSOR_BINARY, TORCH, UNARY, F, Form, Op, add_ops
from magi_fuzz.generators.table import RARE_OPS as RARE_OPS
from magi_fuzz.program.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, SIGNED

_IMAGES = range(4, 5)


def _interpolate(draw: Draw) -> Arguments:
    x = draw.subject(range(3, 5))
    smooth = ("linear",) if x.rank == 3 else ("bilinear", "bicubic")
    mode = draw.pick(("nearest", "nearest-exact", "area", *smooth))
    amount = draw.pick(({"size": draw.pick((1, 2, 3, 5, 7))}, {"scale_factor": draw.pick((2.0, 0.5, 1.5, 1.0))}))
    return (x,), {"mode": mode, **amount, **draw.maybe(0.4 if mode in smooth else 0, align_corners=(True,))}


def _pad_from_itself(draw: Draw) -> Arguments:
    x, mode = draw.subject(draw.pick((range(2, 5), _IMAGES))), draw.pick(("reflect", "replicate", "circular"))
    # Eager can leave part of the result uninitialised when a circular pad also crops.
    choices = (0, 1, 1, 2) if mode == "circular" else (0, 1, 1, 2, -1)
    return (x, tuple(draw.pick(choices) for _ in range(2 * max(x.rank - 2, 1)))), {"mode": mode}


def _diagonal_scatter(draw: Draw) -> Arguments:
    x, offset = draw.subject(s.MATRICES), draw.pick((0, 1, -1))
    return (x, draw.builder.exactly(tuple(x.real.diagonal(offset).shape), x.dtype), offset), {}


def _masked_scatter(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.builder.partner(x, ("bool",), grow=False), draw.builder.exactly(x.shape, x.dtype)), {}


def _bucketize(draw: Draw) -> Arguments:
    x, count = draw.subject(), draw.pick((1, 2, 3, 4))
    kind = float if x.dtype in FLOATS else int
    bounds = draw.builder.new_input(str(x.dtype), (count,), sorted(kind(draw.pick(range(5))) for _ in range(count)))
    draw.builder.withdraw([bounds])  # a write could leave it unsorted
    return ((x, bounds) if draw.op.endswith("bucketize") else (bounds, x)), draw.maybe(0.4, right=(True,))


def _class_loss(draw: Draw) -> Arguments:
    x = draw.subject(range(2, 3))
    kwargs = draw.maybe(0.4, reduction=("sum", "none"), ignore_index=(0, 1))
    return (x, draw.builder.indices(x.shape[:1], x.shape[1])), kwargs


def _added_vectors(draw: Draw) -> Arguments:
    x, exactly = draw.subject(range(2, 3)), draw.builder.exactly
    rows, columns = exactly(x.shape[:1], x.dtype), exactly(x.shape[1:], x.dtype)
    args = (rows, x, columns) if draw.op.endswith("addmv") else (x, rows, columns)
    return args, draw.maybe(0.5, alpha=(2, 0, -1), beta=(0, 2))


def _linspace(draw: Draw) -> Arguments:
    return (draw.number("float32"), draw.number("float32"), draw.pick((0, 1, 2, 3, 5))), draw.maybe_dtype(0.4, FLOATS)


def _take(draw: Draw) -> Arguments:
    x = draw.subject()
    return (x, draw.builder.indices(draw.pick(((), (2,), (2, 2))), x.real.numel())), {}


def _window(draw: Draw) -> Arguments:
    return (draw.pick((4, 1, 2, 5, 8)),), draw.maybe(0.4, periodic=(False,)) | draw.maybe_dtype(0.3, FLOATS)


def _affine_grid(draw: Draw) -> Arguments:
    batch, rows, columns = (draw.pick((1, 2, 3)) for _ in range(3))
    theta = draw.builder.exactly((batch, 2, 3), draw.builder.dtype(FLOATS))
    return (theta, [batch, 1, rows + 1, columns + 1]), {"align_corners": draw.chance(0.5)}


def _weight_norm(draw: Draw) -> Arguments:
    x = draw.subject(range(2, 3))
    if not x.real.numel():
        raise Rejected
    return (x, draw.builder.exactly((x.shape[0], 1), x.dtype), 0), {}


def _inexact(names: str, sampler: s.Sampler = UNARY, dtypes: Sequence[str] = FLOATS, forms: Form = TORCH) -> list[Op]:
    return [Op(name, sampler, dtypes, forms, exact=False, total=False) for name in names.split()]


def _exact(names: str, sampler: s.Sampler, dtypes: Sequence[str] = DTYPES, forms: Form = TORCH) -> list[Op]:
    return [Op(name, sampler, dtypes, forms, total=False) for name in names.split()]


add_ops(
    "rare",
    *_inexact("acosh atanh erfinv lgamma sinc deg2rad", dtypes=NUMBERS),
    *_inexact("logit", s.unary(eps=(0.25, 1e-3))),
    *_inexact("xlogy logaddexp2 ldexp", TENSOR_BINARY),
    *_inexact("float_power", BINARY, NUMBERS),
    *_inexact("tanhshrink", forms=F),
    *_inexact("softplus", s.unary(beta=(2.0, -1.0), threshold=(1.0,)), forms=F),
    *_inexact("elu celu", s.unary(alpha=(2.0, -0.5)), forms=F),
    *_inexact("logcumsumexp", s.along_dim()),
    *_inexact("nanmean", s.reduction(several=True)),
    Op("std_mean", s.reduction(True, correction=(0, 2)), FLOATS, TORCH, exact=False, total=False, like="var"),
    *_inexact("norm", s.along_dim(p=(0, 3, float("inf"), -1))),
    *_inexact("linspace", _linspace),
    *_inexact("hann_window hamming_window", _window),
    *_inexact("affine_grid", _affine_grid, forms=F),
    *_inexact("_weight_norm", _weight_norm),
    *_exact("_neg_view", UNARY, FLOATS),
    # These two come more often, since each mode and rank has a decomposition of its own.
    *_exact("pad pad pad", _pad_from_itself, NUMBERS, F),
    *_inexact("interpolate interpolate interpolate", _interpolate, forms=F),
    *_inexact("avg_pool2d", layers.pool(2, ceil_mode=(True,), divisor_override=(2,), padding=(1,)), forms=F),
    *_inexact("avg_pool1d", layers.pool(1, stride=(1, 3), ceil_mode=(True,), padding=(1,)), forms=F),
    *_inexact("adaptive_avg_pool1d", layers.pool(1), forms=F),
    *_inexact("smooth_l1_loss huber_loss binary_cross_entropy_with_logits", layers.loss, forms=F),
    *_inexact("cross_entropy nll_loss", _class_loss, forms=F),
    *_inexact("instance_norm", s.unary(range(3, 5)), forms=F),
    *_exact("max_pool1d", layers.pool(1, stride=(1,), dilation=(2,), ceil_mode=(True,)), FLOATS, F),
    *_exact("adaptive_max_pool2d", layers.pool(2), FLOATS, F),
    *_exact("unfold", s.unary(_IMAGES, 1.0, kernel_size=(1, 2), padding=(0, 1)), FLOATS, F),
    *_exact("pixel_shuffle pixel_unshuffle", s.with_literals((2, 1), ranks=_IMAGES), forms=F),
    *_exact("cummax cummin", s.along_dim(), NUMBERS),
    *_exact("aminmax", s.unary(s.NOT_0D, 1.0, dim=(0, -1, None)), NUMBERS),
    *_exact("diff", s.unary(s.NOT_0D, n=(2, 0), dim=(0,))),
    *_exact("trace diag rot90", s.unary(range(2, 3)), NUMBERS),
    *_exact("kron isclose isin", TENSOR_BINARY, NUMBERS),
    *_exact("gcd", TENSOR_BINARY, INTEGERS),
    *_exact("heaviside", TENSOR_BINARY, SIGNED),
    *_exact("pow", TENSOR_BINARY, NUMBERS),
    *_exact("sgn signbit", UNARY, NUMBERS),
    *_exact("abs sign", UNARY, ("bool", "uint8")),
    *_exact("bucketize searchsorted", _bucketize, NUMBERS),
    *_exact("addr addmv", _added_vectors, FLOATS),
    # CUDA has no integer products, so there these are undecided. They come more often, since Inductor has other code
    # for one with a single row or column.
    *_exact("mm mm", s.product(range(2, 3)), INTEGERS),
    *_exact("bmm bmm", s.product(range(3, 4), batched=True), INTEGERS),
    *_exact("_int_mm", s.product(range(2, 3)), ("int8",)),
    *_exact("matmul", s.product(s.NOT_0D), INTEGERS),
    *_exact("diagonal_scatter", _diagonal_scatter),
    *_exact("masked_scatter", _masked_scatter),
    *_exact("take", _take),
    *_exact("scatter_reduce", s.by_element(True, reduce=("prod", "mean", "amax"), include_self=(True, False)), NUMBERS),
)
