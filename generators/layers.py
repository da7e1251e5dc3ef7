"""Samplers for the layers of a network: convolutions, pools, norms and attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.samplers import Arguments, Draw, Sampler, configurable

if TYPE_CHECKING:
    from magi_fuzz.generators.builder import Value


def _image(draw: Draw, spatial: int) -> Value:
    return draw.subject(range(spatial + 2, spatial + 3))


def _vector(draw: Draw, length: int, x: Value, probability: float = 1.0) -> Value | None:
    return draw.builder.exactly((length,), x.dtype) if draw.chance(probability) else None


@configurable
def convolution(draw: Draw, spatial: int, transposed: bool = False) -> Arguments:
    x = _image(draw, spatial)
    channels, kernel = x.shape[1], (draw.pick((1, 2, 3) if min(x.shape[2:]) > 2 else (1,)),) * spatial
    groups = channels if channels and draw.chance(0.2) else 1
    features = groups * draw.pick((1, 2, 3))
    shape = (channels, features // groups) if transposed else (features, channels // groups)
    weight, bias = draw.builder.exactly((*shape, *kernel), x.dtype), _vector(draw, features, x, 0.5)
    kwargs = draw.maybe(0.25, stride=(2,), padding=(1,)) | draw.maybe(0.1, dilation=(2,))
    return (x, weight, bias) if bias else (x, weight), kwargs | ({"groups": groups} if groups > 1 else {})


def pool(spatial: int, **options: Sequence[Any]) -> Sampler:
    return lambda draw: ((_image(draw, spatial), draw.pick((2, 1, 2, 3))), draw.maybe(0.25, **options))


def batch_norm(draw: Draw) -> Arguments:
    x = draw.subject(range(2, 5))
    channels = x.shape[1]
    variance = draw.builder.new_input(str(x.dtype), (channels,), [draw.pick((1.0, 4.0, 0.25)) for _ in range(channels)])
    mean = draw.builder.new_input(str(x.dtype), (channels,), [draw.pick((0.0, 1.0, -2.0)) for _ in range(channels)])
    affine = (_vector(draw, channels, x), _vector(draw, channels, x)) if draw.chance(0.75) else ()
    return (x, mean, variance, *affine), draw.maybe(0.3, eps=(1e-3, 0.25))


def group_norm(draw: Draw) -> Arguments:
    x = draw.subject(range(3, 5))
    affine = (_vector(draw, x.shape[1], x), _vector(draw, x.shape[1], x)) if draw.chance(0.5) else ()
    return (x, draw.pick((1, x.shape[1])), *affine), draw.maybe(0.3, eps=(1e-3,))


def attention(draw: Draw) -> Arguments:
    query = draw.subject(range(3, 5))
    length = draw.pick((query.shape[-2], inputs.size(draw.builder.choices)))
    key, value = (draw.builder.exactly((*query.shape[:-2], length, query.shape[-1]), query.dtype) for _ in range(2))
    kwargs = draw.maybe(0.3, is_causal=(True,), scale=(0.5, 1.0))
    if "is_causal" not in kwargs and draw.chance(0.3):
        kwargs["attn_mask"] = draw.builder.exactly((query.shape[-2], length), query.dtype)
    return (query, key, value), kwargs


def einsum(draw: Draw) -> Arguments:
    x = draw.subject(range(2, 3))
    equation, shape = draw.pick((("ij,jk->ik", x.shape[::-1]), ("ij,kj->ik", x.shape), ("ij,ij->i", x.shape)))
    return (equation, x, draw.builder.exactly(shape, x.dtype)), {}


def loss(draw: Draw) -> Arguments:
    x = draw.subject(range(1, 4))
    return (x, draw.builder.exactly(x.shape, x.dtype)), draw.maybe(0.5, reduction=("sum", "none"))
