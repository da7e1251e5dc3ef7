"""The `torch.nn` layers that a step may call. It does not import torch.

A step such as `nn.Conv2d(x, weight=w, stride=2, name="block.conv")` holds a layer's tensors and settings as keywords.
The sizes in its constructor follow from its tensors, so a program can be resized or shrunk like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Shapes = Mapping[str, tuple[int, ...]]
# From the shapes of a layer's tensors and from its settings: its constructor's leading arguments, by name.
Sizes = Callable[[Shapes, Mapping[str, Any]], dict[str, Any]]

# Keywords of a step that are neither tensors nor arguments of the constructor.
NAME, TRAINING = "name", "training"


@dataclass(frozen=True)
class Layer:
    # What a module calls it, if the step does not say.
    attribute: str
    # Its tensors. A dot in a name is written as two underscores.
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    sizes: Sizes = lambda shapes, settings: {}
    # For a tensor that may be absent: the constructor's switch for it, and that switch's default.
    switches: Mapping[str, tuple[str, bool]] = field(default_factory=dict)
    # The value that a new layer has throughout a tensor, where that is not random.
    initial: Mapping[str, float] = field(default_factory=dict)
    # Whether it computes something else in training.
    has_modes: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return self.parameters + self.buffers

    def arguments(self, shapes: Shapes, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The constructor's positional arguments and its keywords."""
        sizes = self.sizes(shapes, settings)
        changed = {key: slot in shapes for slot, (key, default) in self.switches.items() if (slot in shapes) != default}
        return sizes, {key: value for key, value in settings.items() if key not in sizes} | changed


def collapsed(sizes: tuple[Any, ...]) -> Any:
    """(3, 3)  ->  3"""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def _convolution(shapes: Shapes, settings: Mapping[str, Any], transposed: bool = False) -> dict[str, Any]:
    whole, grouped, *kernel = shapes["weight"]
    channels = (grouped * settings.get("groups", 1), whole)[:: -1 if transposed else 1]
    return {"in_channels": channels[0], "out_channels": channels[1], "kernel_size": collapsed(tuple(kernel))}


def _width(key: str, *before: str) -> Sizes:
    """A layer that has no tensors is given its width as a setting."""

    def sizes(shapes: Shapes, settings: Mapping[str, Any]) -> dict[str, Any]:
        shape = next(iter(shapes.values()), None)
        width = settings[key] if shape is None else shape[0] if len(shape) == 1 else shape
        return {**{name: settings[name] for name in before}, key: width}

    return sizes


def _matrix(*names: str, step: int = 1) -> Sizes:
    return lambda shapes, settings: dict(zip(names, shapes["weight"][::step], strict=True))


def _given(key: str) -> Sizes:
    return lambda shapes, settings: {key: settings[key]}


def _running_norm(default: bool) -> Layer:
    switches = {"weight": ("affine", default), "running_mean": ("track_running_stats", default)}
    initial = _UNIT | {"running_mean": 0.0, "running_var": 1.0}
    return Layer("norm", _AFFINE, ("running_mean", "running_var"), _width("num_features"), switches, initial, True)


_AFFINE, _UNIT, _BIAS = ("weight", "bias"), {"weight": 1.0, "bias": 0.0}, {"bias": ("bias", True)}
_ELEMENTWISE = {"weight": ("elementwise_affine", True)}
_DIMS = ("1d", "2d", "3d")
ACTIVATIONS = """ReLU ReLU6 GELU SiLU Sigmoid Tanh LeakyReLU ELU SELU CELU Mish Hardtanh Hardswish Hardsigmoid Softplus
    Softsign LogSigmoid Softmax LogSoftmax GLU""".split()  # noqa: SIM905

LAYERS: dict[str, Layer] = {
    "Linear": Layer("linear", _AFFINE, (), _matrix("in_features", "out_features", step=-1), _BIAS),
    **{f"Conv{dims}": Layer("conv", _AFFINE, (), _convolution, _BIAS) for dims in _DIMS},
    **{
        f"ConvTranspose{dims}": Layer("deconv", _AFFINE, (), partial(_convolution, transposed=True), _BIAS)
        for dims in _DIMS
    },
    **{f"BatchNorm{dims}": _running_norm(default=True) for dims in _DIMS},
    **{f"InstanceNorm{dims}": _running_norm(default=False) for dims in _DIMS},
    "LayerNorm": Layer("norm", _AFFINE, (), _width("normalized_shape"), _ELEMENTWISE | _BIAS, _UNIT),
    "RMSNorm": Layer("norm", ("weight",), (), _width("normalized_shape"), _ELEMENTWISE, _UNIT),
    "GroupNorm": Layer("norm", _AFFINE, (), _width("num_channels", "num_groups"), {"weight": ("affine", True)}, _UNIT),
    "Embedding": Layer("embedding", ("weight",), (), _matrix("num_embeddings", "embedding_dim")),
    "PReLU": Layer("prelu", ("weight",), (), _width("num_parameters"), initial={"weight": 0.25}),
    "MultiheadAttention": Layer(
        "attention",
        ("in_proj_weight", "in_proj_bias", "out_proj__weight", "out_proj__bias"),
        sizes=lambda shapes, settings: {"embed_dim": shapes["in_proj_weight"][1], "num_heads": settings["num_heads"]},
        switches={"in_proj_bias": ("bias", True)},
        initial={"in_proj_bias": 0.0, "out_proj__bias": 0.0},
    ),
    **{name: Layer(name.lower()) for name in (*ACTIVATIONS, "Identity", "Flatten", "Upsample")},
    **{f"Dropout{dims}": Layer("dropout", has_modes=True) for dims in ("", *_DIMS)},
    **{f"{kind}Pool{dims}": Layer("pool", sizes=_given("kernel_size")) for kind in ("Max", "Avg") for dims in _DIMS},
    **{
        f"Adaptive{kind}Pool{dims}": Layer("pool", sizes=_given("output_size"))
        for kind in ("Max", "Avg")
        for dims in _DIMS
    },
}


def settings_of(kind: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a step's keywords that go to the constructor."""
    return {key: value for key, value in keywords.items() if key not in (NAME, TRAINING, *LAYERS[kind].slots)}
