"""Splices one of torch's own test samples among the values at hand."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from magi_fuzz.generators import inputs
from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs.basic import consume
from magi_fuzz.generators.resizing import resized
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.ops import writes


def _is_index(spec: TensorInput, first: TensorInput) -> bool:
    return spec.dtype in ("int64", "int32") and spec.dtype != first.dtype


def _as_input(builder: Builder, spec: TensorInput, keeps_values: bool, gradient_share: float = 0.8) -> Value:
    choices, style = builder.choices, builder.style
    if not keeps_values:
        spec = inputs.tensor(choices, spec.dtype, spec.shape, style.exact, style.strided)
        spec = inputs.often_channels_last(choices, spec) if builder.options.strided_inputs else spec
    wants_gradient = style.gradients and spec.dtype in DIFFERENTIABLE and choices.chance(gradient_share)
    return builder.add_input(replace(spec, requires_grad=wants_gradient))


def _computed(builder: Builder, x: Value) -> Value:
    """Of the same shape and dtype, so that the sample's op can fuse with the one before it."""
    with contextlib.suppress(Rejected):
        made = consume(builder, x, ("arithmetic", "unary"))
        if isinstance(made, Value) and (made.shape, made.dtype) == (x.shape, x.dtype):
            return made
    return x


def _operands(builder: Builder, sample: Program, boldness: int) -> dict[str, Value]:
    """From the sample's own tensors, at a boldness of 0, through other values and layouts, to live values at 2."""
    choices, found = builder.choices, dict[str, Value]()
    first = sample.tensor_inputs[:1]
    written = {name for step in sample.steps for name in writes(step)}
    for name, spec in zip(sample.parameters, sample.tensor_inputs, strict=True):
        if _is_index(spec, first[0]) or name in written:
            found[name] = builder.add_input(spec)
            builder.withdraw([found[name]] if _is_index(spec, first[0]) else [])
        elif boldness < 2:
            # Autograd refuses some operands, such as running statistics.
            x = _as_input(builder, spec, not boldness or choices.chance(0.3), 0.8 if boldness or not found else 0.3)
            found[name] = _computed(builder, x) if boldness and choices.chance(0.25) else x
        elif not found:
            rank = min(len(spec.shape), 4)
            found[name] = builder.tensor((spec.dtype,), range(rank, rank + 1) if choices.chance(0.6) else range(5))
        else:
            like = next(iter(found.values()))
            is_alike = spec.shape == first[0].shape
            found[name] = builder.partner(like) if is_alike else _as_input(builder, spec, choices.chance(0.5))
    return found


def _with_special_size(choices: Choices, sample: Program) -> Program:
    """The samples have only a few sizes, and nearly all are between 2 and 10."""
    sizes = {choices.pick([size for spec in sample.tensor_inputs for size in spec.shape]): inputs.special_size(choices)}
    return replace(sample, calls=({name: resized(choices, spec, sizes) for name, spec in sample.calls[0].items()},))


def _emit(builder: Builder, sample: Program, known: dict[str, Any]) -> None:
    for step in sample.steps:
        live = step.substituted(known)
        result = builder.emit(live.op, live.args, dict(live.kwargs))
        parts = result if isinstance(result, list) else [result]
        if step.defines and len(parts) != len(step.defines):
            raise Rejected
        known |= zip(step.defines, parts, strict=False)
    for name in sample.outputs:
        known[name].uses = 0  # it is a result, even if a later step of the sample wrote to it
        if sample.draws and known[name].dtype not in DIFFERENTIABLE:
            builder.withdraw([known[name]])


def torch_sample(builder: Builder) -> None:
    """Eager rejects what does not suit the op, which then gets operands that are nearer to its sample's."""
    if builder.options.samples is None:
        raise Rejected
    sample = builder.options.samples(builder.choices, builder.style.main_dtype)
    # An internal op trusts its arguments.
    is_internal = any(
        step.op.startswith("torch.ops.") or ".native_" in step.op or "._" in step.op for step in sample.steps
    )
    is_trusting = is_internal and "_foreach" not in sample.steps[-1].op
    # An op with many tensors, such as lstm, leaves it to its module to check their sizes.
    if not is_trusting and len(sample.parameters) <= 3 and builder.choices.chance(0.4):
        with contextlib.suppress(Rejected):
            changed = _with_special_size(builder.choices, sample)
            sample = changed if is_defined(changed) else sample
    for boldness in reversed(range(1 if is_trusting else builder.choices.pick((1, 2, 2, 3, 3)))):
        with contextlib.suppress(Rejected):
            return _emit(builder, sample, _operands(builder, sample, boldness))
    raise Rejected
