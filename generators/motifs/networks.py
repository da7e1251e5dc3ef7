"""Layers from `torch.nn`, and the ways in which models join, share and reuse them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply, consume
from magi_fuzz.generators.motifs.near_misses import near_miss
from magi_fuzz.generators.motifs.structures import join, on
from magi_fuzz.generators.samplers import Draw
from magi_fuzz.generators.table import OPS, Op
from magi_fuzz.program.dtypes import FLOATS
from magi_fuzz.program.inputs import BUFFER, PARAMETER
from magi_fuzz.program.modules.layers import ACTIVATIONS, LAYERS, NAME, TRAINING
from magi_fuzz.program.steps import Step

Keywords = dict[str, Any]
_PARENTS = ("block", "block", "layers.0", "encoder.block")


def _weights(draw: Draw, x: Value, **shapes: tuple[int, ...]) -> Keywords:
    dtype = x.dtype if x.dtype in FLOATS else draw.builder.dtype(FLOATS)
    return {slot: draw.builder.new_state(PARAMETER, dtype, shape) for slot, shape in shapes.items()}


def _linear(draw: Draw, x: Value) -> Keywords:
    features = draw.pick((x.shape[-1], 2, 3, 1, 4))
    return _weights(draw, x, weight=(features, x.shape[-1]), **({"bias": (features,)} if draw.chance(0.7) else {}))


def _convolution(draw: Draw, x: Value) -> Keywords:
    channels, transposed = x.shape[1], "Transpose" in draw.op
    kernel = (draw.pick((1, 2, 3) if min(x.shape[2:]) > 2 else (1,)),) * (x.rank - 2)
    groups = channels if channels > 1 and draw.chance(0.2) else 1
    features = draw.pick((channels, channels, groups * 2, groups * 3, groups))
    shape = (channels, features // groups) if transposed else (features, channels // groups)
    found = _weights(draw, x, weight=(*shape, *kernel), **({"bias": (features,)} if draw.chance(0.6) else {}))
    found |= draw.maybe(0.2, stride=(2,), padding=(1,)) | ({"groups": groups} if groups > 1 else {})
    padded = "padding" in found and not transposed
    return found | (
        draw.maybe(0.3, padding_mode=("replicate", "circular")) if padded else draw.maybe(0.1, dilation=(2,))
    )


def _running_norm(draw: Draw, x: Value) -> Keywords:
    width, usual = x.shape[1], 0.85 if draw.op.startswith("Batch") else 0.3
    found = _weights(draw, x, weight=(width,), bias=(width,)) if draw.chance(usual) else {}
    if draw.chance(max(usual, 0.3) + 0.05):
        for slot, values in (("running_mean", (0.0, 1.0, -2.0)), ("running_var", (1.0, 4.0, 0.25))):
            found[slot] = draw.builder.new_state(
                BUFFER, str(x.dtype), (width,), [draw.pick(values) for _ in range(width)]
            )
    return (found or {"num_features": width}) | draw.maybe(0.2, eps=(1e-3, 0.25), momentum=(0.5,))


def _layer_norm(draw: Draw, x: Value) -> Keywords:
    shape = x.shape[-2:] if draw.chance(0.15) else x.shape[-1:]
    shapes = dict.fromkeys(LAYERS[draw.op].parameters[: draw.pick((2, 2, 2, 1, 0))], shape)
    return (_weights(draw, x, **shapes) or {"normalized_shape": shape}) | draw.maybe(0.3, eps=(1e-3, 0.25))


def _group_norm(draw: Draw, x: Value) -> Keywords:
    width = x.shape[1]
    found = _weights(draw, x, weight=(width,), bias=(width,)) if draw.chance(0.7) else {"num_channels": width}
    return found | {"num_groups": draw.pick((1, width))}


def _attention(draw: Draw, x: Value) -> Keywords:
    width = x.shape[-1]
    shapes: dict[str, Any] = {"in_proj_weight": (3 * width, width), "out_proj__weight": (width, width)}
    shapes |= {"in_proj_bias": (3 * width,), "out_proj__bias": (width,)} if draw.chance(0.7) else {}
    heads = draw.pick([count for count in (1, 2) if width % count == 0])
    return _weights(draw, x, **shapes) | {"num_heads": heads} | draw.maybe(0.5, batch_first=(True,))


def _dropout(draw: Draw, x: Value) -> Keywords:
    """In training, only these two rates give one right answer."""
    return {"p": draw.pick((1.0, 0.0))} if draw.builder.style.training else draw.maybe(0.6, p=(0.1, 0.0, 1.0))


def _pool(draw: Draw, x: Value) -> Keywords:
    if "Adaptive" in draw.op:
        return {"output_size": draw.pick((1, 2))}
    return {"kernel_size": draw.pick((2, 1, 3))} | draw.maybe(0.2, stride=(1,), padding=(1,), ceil_mode=(True,))


def _activation(draw: Draw, x: Value) -> Keywords:
    options: dict[str, Keywords] = {
        "GELU": {"approximate": ("tanh",)},
        "LeakyReLU": {"negative_slope": (0.5,), "inplace": (True,)},
        "Hardtanh": {"min_val": (0.0, -2.0), "max_val": (6.0, 2.0)},
        "Softplus": {"beta": (2.0,), "threshold": (1.0,)},
        "Flatten": {"start_dim": (0, -1)},
        **{name: {"inplace": (True,)} for name in ("ReLU", "ReLU6", "SiLU", "Hardswish", "ELU")},
    }
    if "Softmax" in draw.op:
        return {"dim": draw.dim(x.rank)}
    return draw.maybe(0.25, **options.get(draw.op, {}))


def _spatial(name: str, sampler: Callable[[Draw, Value], Keywords], *weights: int) -> dict[str, Any]:
    return {f"{name}{dims}d": ((dims + 2,), sampler, weight) for dims, weight in enumerate(weights, 1)}


# layer: the ranks that it takes, what chooses its tensors and settings, and how often it comes
_SAMPLERS: dict[str, tuple[tuple[int, ...], Callable[[Draw, Value], Keywords], int]] = {
    "Linear": ((2, 2, 3, 1, 4), _linear, 30),
    **_spatial("Conv", _convolution, 8, 24, 2),
    **_spatial("ConvTranspose", _convolution, 1, 3),
    **_spatial("BatchNorm", _running_norm, 0, 16, 2),
    "BatchNorm1d": ((2, 3), _running_norm, 10),
    **_spatial("InstanceNorm", _running_norm, 1, 2),
    "LayerNorm": ((2, 3, 4), _layer_norm, 6),
    "RMSNorm": ((2, 3), _layer_norm, 2),
    "GroupNorm": ((3, 4), _group_norm, 3),
    "Embedding": ((), lambda draw, x: _weights(draw, x, weight=(4, draw.pick((2, 3, 4)))), 5),
    "PReLU": ((2, 3, 4), lambda draw, x: _weights(draw, x, weight=(draw.pick((1, x.shape[1])),)), 1),
    "MultiheadAttention": ((3, 2), _attention, 8),
    "Dropout": ((2, 1, 3, 4, 5), _dropout, 8),
    "Dropout2d": ((4,), _dropout, 1),
    **dict.fromkeys((*ACTIVATIONS, "Identity", "Flatten"), ((2, 3, 4, 1, 5), _activation, 1)),
    "ReLU": ((2, 3, 4, 1, 5), _activation, 12),
    **_spatial("MaxPool", _pool, 1, 3),
    **_spatial("AvgPool", _pool, 1, 2),
    **_spatial("AdaptiveAvgPool", _pool, 1, 2),
    "Upsample": ((3, 4), lambda draw, x: {"scale_factor": 2.0}, 1),
}
_PRODUCTS = [name for name in _SAMPLERS if name.startswith(("Linear", "Conv"))]
_NORMS = [name for name in _SAMPLERS if "Norm" in name]
_AFTERWARDS = [*ACTIVATIONS, "Dropout", "Dropout2d", "Identity"]


def _choose(builder: Builder, x: Value | None, among: Iterable[str]) -> str:
    names = [name for name in among if name in _SAMPLERS and (x is None or x.rank in _SAMPLERS[name][0])]
    favoured = [name for name in names if name in builder.options.layers]
    names = favoured if favoured and builder.choices.chance(0.8) else names
    if not names:
        raise Rejected
    return builder.choices.weighted(names, [_SAMPLERS[name][2] for name in names])


def _input_for(builder: Builder, kind: str) -> Value:
    choices, ranks = builder.choices, _SAMPLERS[kind][0]
    if not ranks:
        return builder.indices(choices.pick(((2,), (3,), (2, 2))), 4)
    found = builder.existing(lambda x: x.rank in ranks and x.dtype in FLOATS and not builder.role_of(x))
    rank, size = choices.pick(ranks), choices.pick((3, 2, 4))
    shape = (choices.pick((2, 1, 3)), choices.pick((2, 3, 1, size)), *[size if rank < 5 else 2] * 3)[:rank]
    return found or builder.new_input(builder.dtype(FLOATS), shape)


def call_layer(builder: Builder, kind: str, x: Value, keywords: Keywords) -> Value:
    result = builder.emit(f"nn.{kind}", (x,) * (3 if kind == "MultiheadAttention" else 1), keywords)
    first: Value = result[0] if isinstance(result, list) else result or x
    return first


def layer(builder: Builder, x: Value | None = None, among: Iterable[str] = _SAMPLERS, parent: str = "") -> Value:
    """A new layer, on `x` or on an input that suits it."""
    kind = _choose(builder, x, among)
    x = x or _input_for(builder, kind)
    if x.dtype not in FLOATS and kind != "Embedding":
        raise Rejected
    keywords = _SAMPLERS[kind][1](Draw(builder, kind), x)
    keywords |= {TRAINING: True} if builder.style.training and LAYERS[kind].has_modes else {}
    return call_layer(builder, kind, x, keywords | ({NAME: f"{parent}.{LAYERS[kind].attribute}"} if parent else {}))


def reused(builder: Builder, step: Step, x: Value | None = None) -> Value:
    """The step's layer once more, or another with the same weights. Without `x`, on the same input or its like."""
    if x is None:
        x = builder.value_of(step.args[0])
        x = builder.new_input(str(x.dtype), x.shape) if x.dtype in FLOATS and builder.choices.chance(0.4) else x
    tied = {NAME: f"tied_{LAYERS[step.name].attribute}"} if builder.choices.chance(0.3) else {}
    return call_layer(builder, step.name, x, {**step.kwargs, **tied})


def _parent(builder: Builder) -> str:
    return builder.choices.pick(_PARENTS) if builder.choices.chance(0.4) else ""


def _perhaps_shared(builder: Builder, start: int, result: Value) -> None:
    """One of the layers since `start` is used again, or one of its tensors is."""
    steps = [step for step in builder.steps[start:] if step.is_layer]
    if builder.choices.chance(0.25):
        step = builder.choices.pick(steps)
        if builder.choices.chance(0.2) and "weight" in step.kwargs:
            on(builder, builder.value_of(step.kwargs["weight"]))
        else:
            other = reused(builder, step, result if builder.choices.chance(0.25) else None)
            _ = join(builder, [result, other]) if builder.choices.chance(0.4) else None


def one_layer(builder: Builder) -> None:
    start, result = len(builder.steps), layer(builder, parent=_parent(builder))
    _perhaps_shared(builder, start, result)


def block(builder: Builder) -> None:
    """activation(norm(product(x))), in whole or in part, perhaps scaled, shifted or added to its input"""
    choices, start, parent = builder.choices, len(builder.steps), _parent(builder)
    x = layer(builder, None, _NORMS if choices.chance(0.12) else _PRODUCTS, parent)
    made = [x]
    for among, share in ((_NORMS, 0.6), (None, 0.3), (_AFTERWARDS, 0.5), (_SAMPLERS, 0.3)):
        with contextlib.suppress(Rejected):
            if choices.chance(share):
                x = (
                    layer(builder, x, among, parent)
                    if among
                    else apply(builder, choices.pick(("mul", "add", "div")), x)
                )
                made.append(x)
        builder.focus = None
    near_miss(builder, made, 0.15)
    _perhaps_shared(builder, start, x)


def favoured_chain(builder: Builder) -> None:
    """Two or three of the ops that a pass looks for, one after another, and as layers where there are such."""
    choices, x = builder.choices, None
    names = choices.shuffled(sorted(builder.options.favoured))[: choices.pick((2, 2, 3))]
    for name in names + names[: choices.chance(0.2)]:
        layers = [kind for kind in _SAMPLERS if kind.lower().startswith(name.replace("_", ""))]
        with contextlib.suppress(Rejected):
            is_layer = layers and LAYERS[layers[0]].slots and choices.chance(0.7)
            x = layer(builder, x, layers) if is_layer else on(builder, x, choices.pick(_rows_named(name)))


def _rows_named(name: str) -> list[Op]:
    return [row for row in OPS if row.name == name and row.spellings]


def parallel(builder: Builder) -> None:
    """query(x), key(x) and value(x)"""
    parent = _parent(builder)
    parts = [layer(builder, None, _PRODUCTS, parent)]
    first = builder.steps[-1]
    for _ in range(builder.choices.pick((1, 1, 2))):
        parts.append(layer(builder, builder.value_of(first.args[0]), [first.name], parent))
    if builder.choices.chance(0.4):
        join(builder, parts)


def computed_weight(builder: Builder) -> None:
    """x * f(self.weight), which a pass may work out ahead of time"""
    x = builder.tensor(FLOATS)
    weight = builder.new_state(builder.choices.pick((PARAMETER, PARAMETER, BUFFER, "constant")), str(x.dtype), x.shape)
    for _ in range(builder.choices.pick((1, 1, 2))):
        result = consume(builder, weight, ("arithmetic", "unary", "view", "copy", "cast", "reduction"))
        weight = result if isinstance(result, Value) else weight
    near_miss(builder, [weight], 0.2)
    builder.emit(builder.choices.pick(("operator.add", "operator.mul")), (x, weight))


def running_state(builder: Builder) -> None:
    """self.total.add_(x), with a read before or after it"""
    x = builder.tensor(FLOATS)
    buffer = builder.new_state(BUFFER, str(x.dtype), x.shape)
    earlier = builder.choices.chance(0.5) and on(builder, buffer)
    builder.emit(builder.choices.pick(("Tensor.add_", "Tensor.copy_", "Tensor.mul_")), (buffer, x))
    builder.emit("operator.add", (x, earlier or buffer))
