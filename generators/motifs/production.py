"""What production passes fuse, in the spellings that model code uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected
from magi_fuzz.generators.motifs.basic import apply
from magi_fuzz.generators.motifs.proxies import Proxy, call
from magi_fuzz.program.dtypes import FLOATS
from magi_fuzz.program.steps import Constant


class Model:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.pick, self.chance = builder, builder.choices.pick, builder.choices.chance
        self.dtype, self.call = builder.dtype(FLOATS), functools.partial(call, builder)

    def new(self, *shape: int) -> Any:
        return Proxy(self.builder, self.builder.new_input(self.builder.dtype(FLOATS, like=self.dtype), shape))

    def hidden(self, *ranks: int) -> Any:
        """With an even width, and now and then with all sizes equal."""
        width = self.pick((4, 2, 4, 6, 8))
        equal = width <= 4 and self.chance(0.25)
        shape = (*(width if equal else self.pick((2, 3, 1, 2, 3)) for _ in range(self.pick(ranks) - 1)), width)
        computed = self.builder.existing(lambda x: (x.shape, x.dtype) == (shape, self.dtype))
        return Proxy(self.builder, computed) if computed else self.new(*shape)

    def either(self, *spellings: Callable[[], Any]) -> Any:
        return self.pick(spellings)()

    def axis(self, x: Any) -> int:
        return self.pick((-1, -1, -1, len(x.shape) - 1, 0))

    def squared(self, x: Any) -> Any:
        return self.either(lambda: x**2, lambda: x * x, lambda: x.pow(2), x.square)

    def over_root(self, x: Any, variance: Any) -> Any:
        shifted = variance + self.pick((1e-6, 1e-5, 1e-5, 1e-2))
        return x * shifted.rsqrt() if self.chance(0.65) else x / shifted.sqrt()

    def halves(self, x: Any) -> Any:
        half = x.shape[-1] // 2
        sliced = (lambda: (x[..., :half], x[..., half:]),) * 2
        return self.either(*sliced, lambda: x.chunk(2, -1), lambda: x.split(half, -1))

    def linear(self, x: Any, features: int, biased: bool) -> Any:
        bias = self.new(features)  # an input that nothing reads is left out of the program
        if self.chance(0.65):
            return self.call("F.linear", x, self.new(features, x.shape[-1]), *([bias] if biased else []))
        product = x @ self.new(x.shape[-1], features)
        return product + bias if biased else product

    def activated(self, x: Any) -> Any:
        return (
            x * x.sigmoid() if self.chance(0.3) else self.call(self.pick(("F.silu", "F.silu", "F.gelu", "F.relu")), x)
        )


def rms_norm(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 3, 1)
    x = x + m.new(*x.shape) if m.chance(0.2) else x
    wide = x.float() if m.dtype != "float32" and m.chance(0.5) else x
    y = m.over_root(wide, m.squared(wide).mean(m.axis(x), keepdim=True))
    y = y.to(Constant(m.dtype)) if wide is not x else y
    _ = y * m.new(x.shape[-1]) if m.chance(0.8) else y


def layer_norm(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 3)
    dim = m.axis(x)
    centred = x - x.mean(dim, keepdim=True)
    variance = m.either(
        lambda: m.squared(centred).mean(dim, keepdim=True),
        lambda: x.var(dim, keepdim=True, correction=m.pick((0, 0, 1))),
    )
    y = m.over_root(centred, variance)
    _ = y * m.new(x.shape[-1]) + m.new(x.shape[-1]) if m.chance(0.6) else y


def softmax(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 3, 2, 1)
    dim = m.axis(x)
    peak = m.either(*(lambda: x.amax(dim, keepdim=True),) * 2, lambda: x.max(dim, keepdim=True)[0], lambda: None)
    shifted = x if peak is None else x - peak
    powers = shifted.exp()
    total = powers.sum(dim, keepdim=True)
    m.either(
        *(lambda: powers / total,) * 3,
        lambda: (powers / total).log(),
        lambda: shifted - total.log(),
        lambda: total.log() if peak is None else total.log() + peak,
    )


def attention(builder: Builder) -> None:
    m = Model(builder)
    query = m.hidden(3, 4, 2, 4)
    key, value, length = m.new(*query.shape), m.new(*query.shape), query.shape[-2]
    root = m.pick((math.sqrt(query.shape[-1]), 2.0, 8.0))
    if scaled_first := m.chance(0.15):
        query = query * (1 / root)
    scores = query @ key.transpose(-2, -1)
    scores = scores if scaled_first else m.either(lambda: scores / root, lambda: scores * (1 / root), lambda: scores)
    if m.chance(0.2):
        scores = scores + m.new(length, length)
    elif m.chance(0.25):
        future = m.call("torch.ones", (length, length), dtype=Constant("bool")).triu(1)
        scores = scores.masked_fill(future, m.pick((-math.inf, -1e4)))
    _ = scores.softmax(-1) @ value


def rotary_embedding(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 3, 4)
    length, width = x.shape[-2:]
    if m.chance(0.6):
        cos, sin = m.new(length, width), m.new(length, width)
        low, high = m.halves(x)
        _ = x * cos + m.call("torch.cat", [-high, low], -1) * sin
        return
    cos, sin, interleaved = m.new(length, width // 2), m.new(length, width // 2), m.chance(0.5)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else m.halves(x)
    turned = m.call("torch.stack" if interleaved else "torch.cat", [a * cos - b * sin, b * cos + a * sin], -1)
    _ = turned.flatten(-2) if interleaved else turned


def gated_mlp(builder: Builder) -> None:
    m = Model(builder)
    x, features, biased = m.hidden(2, 3), m.pick((2, 3, 4)), m.chance(0.25)
    gate, up = m.halves(x) if m.chance(0.45) else (m.linear(x, features, biased), m.linear(x, features, biased))
    y = m.activated(gate) * up
    _ = m.linear(y, x.shape[-1], biased) if m.chance(0.25) else y


def activation(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 1, 3)

    def gelu(gate: Any) -> Any:
        return m.either(lambda: x * 0.5 * gate, lambda: x * (gate * 0.5), lambda: x * gate * 0.5)

    m.either(
        lambda: gelu(m.either(lambda: x / math.sqrt(2), lambda: x * math.sqrt(0.5)).erf() + 1),
        lambda: gelu(((x + x.pow(3) * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1),
        lambda: x * m.either(lambda: x, lambda: x * 1.702).sigmoid(),
        lambda: m.pick((x, 1)) / ((-x).exp() + 1),
        lambda: x * m.call("F.softplus", x).tanh(),
        lambda: x * (x + 3).clamp(0, 6) / 6,
        lambda: m.either(lambda: (x.exp() + 1).log(), lambda: x.exp().log1p()),
        lambda: m.call("torch.where", x > 0, x, m.either(lambda: x * 0.125, lambda: 0.0, lambda: x.exp() - 1)),
    )


def dense_layer(builder: Builder) -> None:
    m = Model(builder)
    x = m.hidden(2, 2, 3)
    x = x * m.pick((0.5, 2.0)) if m.chance(0.15) else x
    y = m.linear(x, m.pick((x.shape[-1], 2, 3)), m.chance(0.6))
    m.either(
        lambda: m.activated(y),
        lambda: y + m.new(*y.shape),
        lambda: y * m.either(lambda: 0.5, lambda: m.new(y.shape[-1])),
        lambda: m.linear(y, 2, m.chance(0.5)),
        lambda: apply(builder, m.pick(("batch_norm", "layer_norm", "softmax")), y.value),
    )


def convolution_block(builder: Builder) -> None:
    m = Model(builder)
    spatial, size = m.pick((2, 2, 2, 1)), m.pick((3, 4))
    x = m.new(m.pick((1, 2)), m.pick((2, 1, 3)), *[size] * spatial)
    x = m.call("F.pad", x, (1, 1) * spatial) if m.chance(0.2) else x
    name = "conv_transpose2d" if spatial == 2 and m.chance(0.2) else f"conv{spatial}d"
    y = Proxy(builder, apply(builder, name, x.value))

    def per_channel() -> Any:
        vector, ones = y.shape[1], [1] * spatial
        return m.new(vector, *ones) if m.chance(0.5) else m.new(vector).view(1, -1, *ones)

    normalised = (lambda: Proxy(builder, apply(builder, "batch_norm", y.value)),) * 3
    y = m.either(
        *normalised,
        lambda: y * per_channel(),
        lambda: y + per_channel(),
        lambda: y * per_channel() + per_channel(),
        lambda: (y - per_channel()) * per_channel() + per_channel(),
        lambda: y,
    )
    y = y + m.new(*y.shape) if m.chance(0.15) else y
    y = y.relu() if m.chance(0.35) else y
    if spatial == 2 and m.chance(0.2):
        apply(builder, m.pick(("max_pool2d", "avg_pool2d")), y.value)


def quantisation(builder: Builder) -> None:
    m = Model(builder)
    x, (dtype, low, high) = m.hidden(2, 1), m.pick((("int8", -128, 127), ("uint8", 0, 255), ("int8", -127, 127)))
    if dtype not in builder.options.dtypes:
        raise Rejected
    scale, zero = m.pick((0.5, 0.25, 0.1, 2.0)), m.pick((0, 0, 3, 128 if dtype == "uint8" else 0))

    def quantised(y: Any) -> Any:
        steps = m.either(lambda: y / scale, lambda: y * (1 / scale)).round()
        return (steps + zero if zero else steps).clamp(low, high).to(Constant(dtype))

    def dequantised(q: Any, factor: Any) -> Any:
        wide = q.to(Constant(m.dtype))
        return (wide - zero if zero else wide) * factor

    stored = Proxy(builder, builder.new_input(dtype, (x.shape[-1], 2)))
    m.either(
        lambda: dequantised(quantised(x), scale),
        lambda: quantised(
            m.either(*(lambda: dequantised(stored, scale),) * 2, lambda: dequantised(stored, scale).relu())
        ),
        lambda: x @ dequantised(stored, m.either(lambda: scale, lambda: m.new(2))),
        lambda: quantised(x),
    )
