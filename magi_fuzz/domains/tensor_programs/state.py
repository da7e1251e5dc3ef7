"""Reductions over a module's weights and layers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from magi_fuzz.domains.tensor_programs.steps import without_unused_inputs
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.modules.layers import LAYERS, NAME
from magi_fuzz.program.steps import Step


def _with_specs(program: Program, changed: dict[str, TensorInput]) -> Program:
    return replace(program, calls=tuple({**call, **changed} for call in program.calls))


def _layers(program: Program) -> list[Step]:
    return [step for step in program.steps if step.is_layer]


def _with_keywords(program: Program, layer: Step, keywords: dict[str, object]) -> Program:
    """In every call of the layer, so that it stays one."""
    is_same = [(step.op, step.kwargs) == (layer.op, layer.kwargs) for step in program.steps]
    steps = (
        replace(step, kwargs=keywords) if same else step for step, same in zip(program.steps, is_same, strict=True)
    )
    return without_unused_inputs(replace(program, steps=tuple(steps)))


def plain_state(program: Program) -> Iterator[Program]:
    """x * self.weight  ->  x * y"""
    held = {name for step in program.all_steps if step.is_layer for name in Step("", (), step.kwargs).reads}
    free = {name: replace(spec, role="", attribute="") for name, spec in program.state.items() if name not in held}
    for names in [list(free), *([name] for name in free)] if free else ():
        yield _with_specs(program, {name: free[name] for name in names})


def simplify_layers(program: Program) -> Iterator[Program]:
    """self.block.conv = nn.Conv2d(2, 2, 1, stride=2)  ->  self.conv = nn.Conv2d(2, 2, 1, bias=False)"""
    for step in _layers(program):
        for dropped in (key for key in step.kwargs if key != NAME):
            yield _with_keywords(program, step, {key: value for key, value in step.kwargs.items() if key != dropped})
        if "." in (name := step.kwargs.get(NAME, "")):
            last = name.rpartition(".")[2]
            flat = last if last.isidentifier() else LAYERS[step.name].attribute
            yield _with_keywords(program, step, {**step.kwargs, NAME: flat})


def _as_new(program: Program) -> Iterator[tuple[str, TensorInput]]:
    state = program.state
    for step in _layers(program):
        for slot, value in LAYERS[step.name].initial.items():
            if (name := getattr(step.kwargs.get(slot), "name", "")) in state:
                yield name, replace(state[name], data=(value,) * state[name].numel)


def initial_values(program: Program) -> Iterator[Program]:
    """A norm's tensors become those of a new one, which need no line."""
    for name, spec in _as_new(program):
        yield _with_specs(program, {name: spec})


def lines_of_state(program: Program) -> int:
    """Roughly, how many the printed module needs for its tensors and containers."""
    initial = dict(_as_new(program))
    assigned = sum(spec != initial.get(name) for name, spec in program.state.items())
    return assigned + sum(str(step.kwargs.get(NAME, "")).count(".") for step in _layers(program))
