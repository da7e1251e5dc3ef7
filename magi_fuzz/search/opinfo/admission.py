"""An op is generated only if eager agrees with itself on it. Otherwise any difference would be a false alarm."""

from __future__ import annotations

import functools

import torch

from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.observation import Observation, observe
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined.stray_memory import unwritten_memory
from magi_fuzz.program.tensors import materialise


def _run(program: Program, seed: int, poisons: bool = False) -> Observation:
    torch.default_generator.manual_seed(0 if program.draws else seed)
    with unwritten_memory(poisons):
        return observe(lambda *inputs: interpreter.run(program, inputs), materialise(program.calls[0]))


def agrees_with_itself(program: Program) -> bool:
    """Raises if it is undefined."""
    check_defined(program)
    rerun = functools.partial(_run, program, 1)
    comparison = Comparison(rerun(), _run(program, 2, poisons=True), program.parameters, rerun)
    return next(differences(comparison), None) is None and comparison.undecided is None
