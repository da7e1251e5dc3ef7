"""Decomposition tables, faulty and sound."""

import torch

from magi_fuzz import Target

aten = torch.ops.aten


def softplus(x, beta=1, threshold=20):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return torch.where(wide * beta > threshold, wide, (wide * beta).exp().log1p() / beta).to(x.dtype)


def without_threshold(x, beta=1, threshold=20):
    return softplus(x, beta)


def leaky_relu_backward(grad, x, slope, is_result):
    return torch.where(x > 0, grad, grad * slope)


def linear(x, weight, bias=None):
    if bias is not None and (bias.dim() != 1 or bias.dtype != x.dtype or weight.dim() != 2):
        return NotImplemented
    return x @ weight.t() if bias is None else x @ weight.t() + bias


def tanh_gelu(x, approximate="none"):
    return aten.gelu(x, approximate="tanh") if approximate == "none" else NotImplemented


def silu_that_looks(x):
    return x * x.sigmoid() if x.isfinite().all() else NotImplemented


@torch.library.custom_op("tables::scaled", mutates_args=())
def scaled(x: torch.Tensor, by: int = 2) -> torch.Tensor:
    return x * by


scaled.register_fake(lambda x, by=2: x * by)

sound = {
    aten.softplus.default: softplus,
    aten.leaky_relu_backward: leaky_relu_backward,
    # It cancels in float16, where eager works in float32 and rounds once.
    aten.tanh.default: lambda x: 2 * (2 * x).sigmoid() - 1 if x.is_floating_point() else NotImplemented,
    # Its result has another layout than eager's.
    aten.neg.default: lambda x: (x * -1).contiguous() if x.is_floating_point() else NotImplemented,
    torch.ops.tables.scaled: lambda x, by=2: x * by,
}
forgets_threshold = {aten.softplus.default: without_threshold}
two_wrong = {
    **forgets_threshold,
    aten.leaky_relu_backward: lambda grad, x, slope, is_result: leaky_relu_backward(grad, x, 0.01, is_result),
    # It is sound, and calls a wrong one.
    aten.mish.default: lambda x: x * aten.softplus(x, 1, 15).tanh(),
}
sound_composite = {aten.linear.default: linear}
forgets_bias = {aten.linear.default: lambda x, weight, bias=None: linear(x, weight)}
wrong_custom = {torch.ops.tables.scaled.default: lambda x, by=2: x * 2}
untraceable = {aten.silu.default: silu_that_looks}
declines = {aten.softplus.default: lambda *args, **kwargs: NotImplemented}
approximate = {aten.gelu: tanh_gelu}
tolerant = Target(approximate, atol=1e-2, dtypes=[torch.float32], gradients=False)
described = Target(factory=lambda: forgets_threshold, dtypes=[torch.float64])
