"""A whole kernel, and its launch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from magi_fuzz.kir.nodes import Buffer, Number, Scope, Var
from magi_fuzz.kir.printer import Printer


@dataclass(frozen=True)
class Kernel:
    """What a pass is given. `block` is the number of lanes, a power of two."""

    parameters: tuple[Buffer | Var, ...]
    block: int
    body: Scope

    def __str__(self) -> str:
        return Printer().kernel(self.parameters, self.body)


@dataclass(frozen=True)
class Launch:
    """A kernel with its grid, and by name a number for each scalar parameter and the contents of each buffer."""

    kernel: Kernel
    grid: tuple[int, ...]
    arguments: Mapping[str, Number | tuple[Number, ...]]

    def __str__(self) -> str:
        return "\n".join([str(self.kernel), *argument_lines(self)]) + "\n"


def argument_lines(launch: Launch) -> list[str]:
    given = ((parameter.name, launch.arguments[parameter.name]) for parameter in launch.kernel.parameters)
    lines = [f"{name} = {list(value) if isinstance(value, tuple) else value}" for name, value in given]
    return [f"grid = {list(launch.grid)}; lanes = range({launch.kernel.block})", *lines]
