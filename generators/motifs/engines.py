"""What an inference engine's models add: quantisation with a computed scale, and collectives."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch.distributed as dist

from magi_fuzz.generators.builder import Builder, Rejected
from magi_fuzz.generators.motifs.near_misses import near_miss
from magi_fuzz.generators.motifs.production import Model
from magi_fuzz.generators.motifs.proxies import Proxy
from magi_fuzz.generators.motifs.structures import on
from magi_fuzz.program.dtypes import DTYPE_INFO
from magi_fuzz.program.steps import Constant

_C10D = "torch.ops._c10d_functional"
# `_scaled_mm` takes multiples of this.
_TILE = 16


def _scales(m: Model, *shape: int) -> Any:
    """Positive, in float32, and not all powers of two."""
    values = [m.pick((0.5, 0.25, 2.0, 0.1, 0.013, 1.5, 0.004)) for _ in range(math.prod(shape))]
    return Proxy(m.builder, m.builder.new_input("float32", shape, values))


def _normalised(m: Model, x: Any) -> Any:
    return m.over_root(x, m.squared(x).mean(-1, keepdim=True)) * m.new(x.shape[-1])


def _quantised(m: Model, x: Any, dtype: str) -> tuple[Any, Any]:
    """With a scale that is given, or computed for the tensor, for each token or for each block of a token."""
    info, wide = DTYPE_INFO[dtype], x.float() if m.chance(0.7) else x
    granularity = m.pick(("given", "given", "tensor", "token", "token", "block"))
    wide = wide.reshape(*x.shape[:-1], 2, -1) if granularity == "block" else wide
    if granularity == "given":
        scale = _scales(m, *m.pick(((), (1,), (1,), (x.shape[0], 1))))
    else:
        peak = wide.abs().max() if granularity == "tensor" else wide.abs().amax(-1, keepdim=True)
        scale = peak.float().clamp(min=m.pick((1e-4, 1e-10))) / float(info.highest)
    steps = m.either(*(lambda: wide / scale,) * 2, lambda: wide * scale.reciprocal())
    steps = steps.round() if info.kind is int else steps
    return steps.clamp(info.kind(info.lowest), info.kind(info.highest)).to(Constant(dtype)), scale


def _product(m: Model, quantised: Any, scale: Any, dtype: str) -> Any:
    weight, result = Proxy(m.builder, m.builder.new_input(dtype, (_TILE, _TILE))).t(), Constant(m.dtype)
    weight_scale = _scales(m, *((1, _TILE) if scale.value.real.numel() > 1 else ()))
    if DTYPE_INFO[dtype].kind is int:
        return (m.call("torch._int_mm", quantised, weight) * scale * weight_scale).to(result)
    if m.chance(0.25):
        return (quantised.to(result) * scale.to(result)) @ (weight.to(result) * weight_scale.to(result))
    bias = {"bias": m.new(_TILE)} if m.chance(0.3) else {}
    return m.call("torch._scaled_mm", quantised, weight, scale, weight_scale, out_dtype=result, **bias)


def scaled_quantisation(builder: Builder) -> None:
    m, dtype = Model(builder), builder.choices.pick(builder.options.quantised)
    has_product = m.chance(0.35)
    x = m.new(m.pick((2, 1, 3, 4)), _TILE) if has_product else m.hidden(2, 2, 3)
    x = m.either(
        lambda: x,
        lambda: m.activated(x),
        lambda: m.activated(x) * m.new(*x.shape),
        lambda: _normalised(m, x + m.new(*x.shape) if m.chance(0.4) else x),
    )
    quantised, scale = _quantised(m, x, dtype)
    if has_product:
        y = _product(m, quantised, scale, dtype)
        m.either(lambda: y, lambda: y + m.new(_TILE), lambda: y * 0.5)
    elif m.chance(0.3):
        _ = quantised.to(Constant(m.dtype)) * scale
    elif not scale.value.is_input:
        scale.value.returned = True


def _waited(m: Model, name: str, x: Any, *args: Any) -> Any:
    suffix = m.pick(("", ".default"))
    pending = m.call(f"{_C10D}.{name}{suffix}", x, *args, dist.distributed_c10d._get_default_group().group_name)
    m.builder.withdraw([pending.value])
    m.builder.max_steps += 1  # or a full program would end without the wait
    return m.call(f"{_C10D}.wait_tensor{suffix}", pending)


def _collective(m: Model, x: Any) -> Any:
    ranks, reduction = m.builder.options.ranks, m.pick(("sum",) * 5 + ("avg", "max", "min"))
    share = [x.shape[0] // ranks if x.shape else 0] * ranks
    return m.either(
        *(lambda: _waited(m, "all_reduce", x, reduction),) * 3,
        lambda: _waited(m, "all_gather_into_tensor", x, ranks),
        lambda: _waited(m, "reduce_scatter_tensor", x, reduction, ranks),
        lambda: _waited(m, "all_to_all_single", x, share, share),
    )


def _following(m: Model, y: Any) -> Any:
    return m.either(
        *(lambda: Proxy(m.builder, on(m.builder, y.value)),) * 4,
        lambda: _normalised(m, y + m.new(*y.shape) if m.chance(0.5) else y),
        lambda: m.linear(y, 2, m.chance(0.2)),
        lambda: _collective(m, y),
        lambda: _collective(m, m.new(*y.shape)),
    )


def collectives(builder: Builder) -> None:
    """A product, a collective and what follows it in a tensor-parallel layer, or two collectives side by side."""
    m, ranks = Model(builder), builder.options.ranks
    rows = ranks * m.pick((1, 2)) + m.chance(0.15)
    first = m.new(rows, *m.pick(((4,), (2,), (rows,), (2, 4))))
    y = _collective(m, m.linear(first, first.shape[-1], m.chance(0.2)) if m.chance(0.35) else first)
    made = [y.value]
    for _ in range(m.pick((1, 1, 2))):
        with contextlib.suppress(Rejected):
            y = _following(m, y)
            made.append(y.value)
    near_miss(builder, made, 0.15)
