"""Everything that a caller can see of one call."""

from __future__ import annotations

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
        parts: dict[str, Sequence[Any]] = {"output": self.outputs, "input": self.inputs, "gradient": self.gradients}
        found = parts[place.part][place.index]
        if place.part == "gradient" and found is None:  # compilers give zeros where eager gives None
            return torch.zeros_like(self.inputs[place.index])
        return found


def wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


# Saved cases depend on these two, so neither formula ever changes. Repro scripts hold a copy of one.
def ramp_cotangent(output: torch.Tensor, position: int) -> torch.Tensor:
    return (torch.arange(output.numel()) % 3 + 1).to(output).reshape(output.shape)


def cotangent(output: torch.Tensor, position: int) -> torch.Tensor:
    """Exact in every dtype, never 0 or 1, with no period, and different in each element for each output."""
    values = torch.tensor([2, -3, 0.5, 4, 1.5, -2, 3, 6, -0.5, 2.5, 5, -1.5, 3.5])
    digit_sums = sum(torch.arange(output.numel()) // 13**place for place in range(7))
    return values[(digit_sums + 5 * position) % 13].to(output).reshape(output.shape)


def cotangents(outputs: Sequence[Any], wanted: Sequence[bool], make: Cotangent) -> list[torch.Tensor]:
    with no_dispatch():  # they are no part of the program that a mode is watching
        return [make(output, position) for position, output in enumerate(outputs) if wanted[position]]


def storages_of(arguments: Sequence[Any]) -> dict[int, torch.Tensor]:
    with no_dispatch():
        return {at: whole_storage(value).clone() for at, value in enumerate(arguments) if has_spare_storage(value)}


def observe(function: Callable[..., Any], arguments: Sequence[Any], make: Cotangent = cotangent) -> Observation:
    leaves = [position for position, argument in enumerate(arguments) if wants_gradient(argument)]
    before, returned = storages_of(arguments), function(*arguments)
    outputs = returned if isinstance(returned, tuple | list) else () if returned is None else (returned,)
    gradients: list[torch.Tensor | None] = [None] * len(arguments)
    wanted = list(map(wants_gradient, outputs))
    if any(wanted) and leaves:
        found = torch.autograd.grad(
            list(filter(wants_gradient, outputs)),
            [arguments[position] for position in leaves],
            cotangents(outputs, wanted, make),
            allow_unused=True,
        )
        for position, gradient in zip(leaves, found, strict=True):
            gradients[position] = gradient
    for device in {value.device for value in (*arguments, *outputs) if not getattr(value, "is_cpu", True)}:
        synchronize(device)  # a program file names its own
    return Observation(outputs, arguments, wanted, gradients, before)
