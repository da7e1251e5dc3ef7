"""Everything that a caller can see of one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from magi_fuzz.oracles.difference import Place


@dataclass(frozen=True)
class Observation:
    outputs: Sequence[Any]
    # The arguments, in the state that the call left them in.
    inputs: Sequence[Any]
    requires_grad: Sequence[bool]
    # One for each input; None where it has none.
    gradients: Sequence[torch.Tensor | None]

    def at(self, place: Place) -> Any:
        parts: dict[str, Sequence[Any]] = {"output": self.outputs, "input": self.inputs, "gradient": self.gradients}
        found = parts[place.part][place.index]
        if place.part == "gradient" and found is None:  # compilers give zeros where eager gives None
            return torch.zeros_like(self.inputs[place.index])
        return found


def wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def cotangent(output: torch.Tensor) -> torch.Tensor:
    # Uneven, since ones would hide a permuted gradient and give softmax none at all.
    return (torch.arange(output.numel(), device=output.device) % 3 + 1).to(output.dtype).reshape(output.shape)


def observe(function: Callable[..., Any], arguments: Sequence[Any]) -> Observation:
    leaves = [position for position, argument in enumerate(arguments) if wants_gradient(argument)]
    returned = function(*arguments)
    outputs = returned if isinstance(returned, tuple | list) else () if returned is None else (returned,)
    gradients: list[torch.Tensor | None] = [None] * len(arguments)
    roots = [output for output in outputs if wants_gradient(output)]
    if roots and leaves:
        found = torch.autograd.grad(
            roots, [arguments[position] for position in leaves], list(map(cotangent, roots)), allow_unused=True
        )
        for position, gradient in zip(leaves, found, strict=True):
            gradients[position] = gradient
    for device in {value.device for value in (*arguments, *outputs) if getattr(value, "is_cuda", False)}:
        torch.cuda.synchronize(device)  # so that a kernel's error is raised by the call that launched it
    return Observation(outputs, arguments, list(map(wants_gradient, outputs)), gradients)
