"""Programs that differ from a shrunk one in one thing."""

from __future__ import annotations

from collections.abc import Iterator

from magi_fuzz.domains.factors import Factor
from magi_fuzz.domains.tensor_programs.neighbours import arguments, inputs, structure
from magi_fuzz.program.data import Program

FINDERS = (
    structure.symbolic_sizes,
    inputs.gradients,
    inputs.sharing,
    structure.writes,
    structure.training,
    structure.second_uses,
    structure.weights_used_elsewhere,
    structure.returned,
    inputs.broadcasts,
    inputs.shapes,
    arguments.arguments,
    inputs.dtypes,
    structure.orders,
    structure.exchanges,
    inputs.layouts,
    inputs.single_shapes,
    structure.steps_between,
    arguments.ops,
)


def factors(program: Program) -> Iterator[Factor]:
    for finder in FINDERS:
        yield from finder(program)
