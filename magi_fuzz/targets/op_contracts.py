"""What a kernel that has a reference is known to take. Plain torch broadcasts and promotes, and kernels do not."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.tensors import is_quantised, materialise


class Fact(NamedTuple):
    parameters: frozenset[str]
    claim: str


def _facts(tensors: dict[str, torch.Tensor]) -> Iterator[Fact]:
    """Those that do not depend on how many tokens or batch dimensions there are."""
    for name, x in tensors.items():
        is_fixed = "scale" in name or is_quantised(x.dtype) or not x.is_floating_point()
        truths = {str(x.dtype) if is_fixed else "floats": True, "contiguous": x.is_contiguous()}
        truths |= {"one element": x.numel() == 1, "not empty": x.numel() > 0, "has dims": x.dim() > 0}
        truths |= {"positive": "scale" in name and bool(((x.double() > 0) & x.double().isfinite()).all())}
        yield from (Fact(frozenset({name}), claim) for claim, holds in truths.items() if holds)
    for (first, x), (second, y) in itertools.permutations(tensors.items(), 2):
        truths = {"same width": x.shape[-1:] == y.shape[-1:], "same rows": x.shape[:-1] == y.shape[:-1]}
        truths |= {f"{first} is one row": x.shape == y.shape[-1:]}
        truths |= {"same dtype": x.dtype == y.dtype and "scale" not in first + second}
        yield from (Fact(frozenset({first, second}), claim) for claim, holds in truths.items() if holds)


def _calls(program: Program, ops: dict[str, Any]) -> Iterator[tuple[str, dict[str, torch.Tensor]]]:
    """For each call of one of the ops: its name, and the tensors that it was given."""
    for call in program.calls if any(step.is_custom for step in program.steps) else ():
        values = dict(zip(call, materialise(call), strict=True))
        for step in program.steps:
            if step.is_custom and (op := ops.get(name := "::".join(step.op.split(".")[2:4]))):
                positional = zip((each.name for each in op._schema.arguments), step.args, strict=False)
                given = {key: interpreter.evaluate(each, values) for key, each in (*positional, *step.kwargs.items())}
                yield name, {key: each for key, each in given.items() if isinstance(each, torch.Tensor)}
            interpreter.bind(step, interpreter.call(step, values), values)


class OpContracts:
    """Whatever is true of every call of an op in the examples is taken to be needed."""

    def __init__(self, ops: Collection[Any], examples: Iterable[Program]) -> None:
        self._ops = {op._schema.name: op for op in ops}
        self._needed: dict[str, set[Fact]] = {}
        for program in examples if ops else ():
            for name, tensors in _calls(program, self._ops):
                facts = set(_facts(tensors))
                self._needed[name] = self._needed.get(name, facts) & facts

    def allow(self, program: Program) -> bool:
        """An optional tensor may be left out."""
        try:
            return not self._needed or all(
                {fact for fact in self._needed.get(name, ()) if fact.parameters <= set(tensors)} <= set(_facts(tensors))
                for name, tensors in _calls(program, self._ops)
            )
        except Exception:  # whoever runs it next will say why
            return True
