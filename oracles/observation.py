"""Everything that a caller can see of one call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch

from magi_fuzz.oracles.difference import Place
from magi_fuzz.program.placement import synchronize
from magi_fuzz.program.tensors import has_spare_storage, whole_storage

# Given an output and its position, it gives the gradient that the backward pass starts from.
Cotangent = Callable[[torch.Tensor, int], torch.Tensor]
_MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Observation:
    outputs: Sequence[Any]
    # The arguments, in the state that the call left them in.
    inputs: Sequence[Any]
    requires_grad: Sequence[bool]
    # One for each input; None where it has none.
    gradients: Sequence[torch.Tensor | None]
    # By position, for each input that is a view of only part of its storage: all of that, before the call.
    storages_before: Mapping[int, torch.Tensor] = field(default_factory=dict)

    def at(self, place: Place) -> Any:
        if place.part == "storage":
            return whole_storage(self.inputs[place.index])
        if place.part == "gradient":
            return or_zeros(self.gradients[place.index], self.inputs[place.index])
        return (self.outputs if place.part == "output" else self.inputs)[place.index]


def or_zeros(gradient: torch.Tensor | None, leaf: torch.Tensor) -> torch.Tensor:
    """Compilers give zeros where eager gives None."""
    return torch.zeros_like(leaf) if gradient is None else gradient


def wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


# Saved cases depend on these two, so neither formula ever changes.
def ramp_cotangent(output: torch.Tensor, position: int) -> torch.Tensor:
    return (torch.arange(output.numel()) % 3 + 1).to(output).reshape(output.shape)


def cotangent(output: torch.Tensor, position: int) -> torch.Tensor:
    """Exact in every dtype, never 0 or 1, with no period, and different in each element for each output."""
    values = torch.tensor([2, -3, 0.5, 4, 1.5, -2, 3, 6, -0.5, 2.5, 5, -1.5, 3.5])
    digit_sums = sum(torch.arange(output.numel()) // 13**place for place in range(7))
    return values[(digit_sums + 5 * position) % 13].to(output).reshape(output.shape)


@functools.lru_cache(maxsize=4096)
def _made(make: Cotangent, shape: torch.Size, dtype: torch.dtype, position: int) -> torch.Tensor:
    return make(torch.empty(shape, dtype=dtype), position)


def remembering(make: Cotangent) -> Cotangent:
    """Making a small one costs more than the backward pass that it starts."""

    def made(output: torch.Tensor, position: int) -> torch.Tensor:
        is_small = type(output) is torch.Tensor and output.is_cpu and output.numel() <= _MOST_REMEMBERED
        return _made(make, output.shape, output.dtype, position).clone() if is_small else make(output, position)

    return made


def cotangents(outputs: Sequence[Any], wanted: Sequence[bool], make: Cotangent) -> list[torch.Tensor]:
    with no_dispatch():  # they are no part of the program that a mode is watching
        return [make(output, position) for position, output in enumerate(outputs) if wanted[position]]


def storages_of(arguments: Sequence[Any]) -> dict[int, torch.Tensor]:
    with no_dispatch():
        return {at: whole_storage(value).clone() for at, value in enumerate(arguments) if has_spare_storage(value)}


def outputs_of(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else () if returned is None else (returned,)


def leaves_of(inputs: Sequence[Any]) -> list[torch.Tensor | None]:
    """Asked before the call, which may change the answer."""
    return [each if wants_gradient(each) else None for each in inputs]


def gradients_of(outputs: Sequence[Any], leaves: Sequence[Any], make: Cotangent) -> list[torch.Tensor | None]:
    roots, sources = list(filter(wants_gradient, outputs)), [leaf for leaf in leaves if leaf is not None]
    if not (roots and sources):
        return [None] * len(leaves)
    seeds = cotangents(outputs, list(map(wants_gradient, outputs)), make)
    found = iter(torch.autograd.grad(roots, sources, seeds, allow_unused=True))
    return [None if leaf is None else next(found) for leaf in leaves]


def observe(function: Callable[..., Any], arguments: Sequence[Any], make: Cotangent = cotangent) -> Observation:
    leaves, before = leaves_of(arguments), storages_of(arguments)
    outputs = outputs_of(function(*arguments))
    wanted, gradients = list(map(wants_gradient, outputs)), gradients_of(outputs, leaves, make)
    for device in {value.device for value in (*arguments, *outputs) if not getattr(value, "is_cpu", True)}:
        synchronize(device)  # a program file names its own
    return Observation(outputs, arguments, wanted, gradients, before)
