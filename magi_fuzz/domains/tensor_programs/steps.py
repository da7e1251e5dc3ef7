"""Reductions over a program's steps and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.inputs import Shared, TensorInput, with_roles_of
from magi_fuzz.program.steps import Block, Ref, Step
from magi_fuzz.program.tensors import as_input, dtype_name, materialise
from magi_fuzz.stages.stage import TRACED_ONLY

_LONG = 20


def without_unused_inputs(program: Program) -> Program:
    used = {name for step in program.steps for name in step.reads} | set(program.outputs)
    for call in program.calls:
        specs = [call[name] for name in call if name in used]
        used |= {spec.data.name for spec in specs if isinstance(spec, TensorInput) and isinstance(spec.data, Shared)}
    return replace(program, calls=tuple({name: call[name] for name in call if name in used} for call in program.calls))


def tidied(program: Program) -> Iterator[Program]:
    """First without the steps that nothing reads any more, then with them: a failure can need dead code."""
    yield without_unused_inputs(program.without_dead_steps())
    yield without_unused_inputs(program)


def replaced(program: Program, name: str, by: Any) -> Program:
    """Every use of `name` gets another value, and the step that defined it goes."""
    steps = [step.substituted({name: by}) for step in program.steps if step.result != name]
    outputs = [by.name if out == name else out for out in program.outputs if out != name or isinstance(by, Ref)]
    return replace(program, steps=tuple(steps), outputs=tuple(dict.fromkeys(outputs)))


def with_input(program: Program, spec: TensorInput) -> tuple[Program, str]:
    """And the name of the new input."""
    taken = {*program.parameters, *_defined(program.steps)}
    fresh = next(f"x{number}" for number in count() if f"x{number}" not in taken)
    return replace(program, calls=tuple({**call, fresh: spec} for call in program.calls)), fresh


def with_step(program: Program, index: int, step: Step) -> Program:
    return without_unused_inputs(replace(program, steps=(*program.steps[:index], step, *program.steps[index + 1 :])))


def _frozen(program: Program, name: str, value: Any) -> Program:
    """`name` becomes a literal, or a new input."""
    if not isinstance(value, TensorInput):
        return replaced(program, name, value)
    program, fresh = with_input(program, value)
    return replaced(program, name, Ref(fresh))


class Results(Mapping[str, Any]):
    """Each step's result as it was when made, with a tensor turned into an input."""

    def __init__(self, program: Program) -> None:
        values = dict(zip(program.parameters, materialise(program.calls[-1]), strict=True))
        self._found, mutates = dict[str, Any](), program.mutates
        for step, _ in interpreter.steps_run(program.steps, values):
            for name in step.defines:
                value = values[name]
                if not isinstance(value, torch.Tensor):
                    self._found[name] = tuple(value) if isinstance(value, torch.Size) else value
                elif dtype_name(value.dtype) in DTYPES:
                    copy = value.detach().clone() if mutates else value.detach()
                    self._found[name] = copy.requires_grad_(value.requires_grad)

    def __getitem__(self, name: str) -> Any:
        if isinstance(self._found[name], torch.Tensor):
            self._found[name] = as_input(self._found[name], keep_order=True)
        return self._found[name]

    def __contains__(self, name: object) -> bool:
        return name in self._found

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)


def part_of(
    program: Program, results: Results, positions: Sequence[int], also_returned: Set[str] = frozenset()
) -> Program:
    """Only these steps. What the others gave them becomes inputs, and what they do not use themselves is returned."""
    steps = tuple(program.steps[at] for at in positions)
    made, read = [name for step in steps for name in step.defines], [name for step in steps for name in step.reads]
    outputs = tuple(name for name in made if name not in read or name in also_returned)
    part = without_unused_inputs(replace(program, calls=program.calls[-1:], steps=steps, outputs=outputs))
    for name in dict.fromkeys(read):
        part = _frozen(part, name, results[name]) if name in results and name not in made else part
    return part


def cut_long_programs(program: Program) -> Iterator[Program]:
    """Keeps a half, or all but a smaller share, at either end. What the dropped start computed becomes inputs."""
    length = len(program.steps)
    results: Mapping[str, Any] = Results(program) if length > _LONG else {}
    for share in (2, 4, 8, 16) if results else ():
        kept = length - max(length // share, 1)
        head, later = program.steps[:kept], {name for step in program.steps[kept:] for name in step.reads}
        live = [name for step in head for name in step.defines if name in {*later, *program.outputs}]
        yield from tidied(replace(program, steps=head, outputs=tuple(live)))
        tail = replace(program, steps=program.steps[length - kept :])
        for name in {name: None for step in program.steps[: length - kept] for name in step.defines if name in results}:
            tail = _frozen(tail, name, results[name])
        yield from tidied(tail)


def drop_outputs(program: Program) -> Iterator[Program]:
    """return a, b, c  ->  return b"""
    outputs = program.outputs
    for kept in [(name,) for name in outputs] + [tuple(o for o in outputs if o != name) for name in outputs]:
        yield from tidied(replace(program, outputs=kept))


def return_earlier(program: Program) -> Iterator[Program]:
    """a = f(x); b = g(a); return b  ->  a = f(x); return a"""
    for index, step in enumerate(program.steps):
        results: list[tuple[str, ...]] = [(name,) for name in step.defines]
        for outputs in results or [(), tuple(step.reads[:1])]:
            yield from tidied(replace(program, steps=program.steps[: index + 1], outputs=outputs))


def return_another(program: Program) -> Iterator[Program]:
    """a = f(x); return g(a)  ->  a = f(x); g(a); return a"""
    for step in program.steps:
        for name in step.defines:
            yield replace(program, outputs=(name,))


def drop_steps(program: Program) -> Iterator[Program]:
    """x.add_(1); return x * 2  ->  return x * 2, with whatever depends on the dropped step"""
    for dropped in reversed(program.steps):
        gone, kept = set(dropped.defines), []
        for step in program.steps:
            if step is dropped or gone.intersection(step.reads):
                gone.update(step.defines)
            else:
                kept.append(step)
        outputs = tuple(name for name in program.outputs if name not in gone)
        yield from tidied(replace(program, steps=tuple(kept), outputs=outputs))


def freeze_steps(program: Program) -> Iterator[Program]:
    """a = f(x); return g(a)  ->  return g(y), where the new input y holds what a did"""
    for name in reversed(list(results := Results(program))):
        yield from tidied(_frozen(program, name, results[name]))


def inline_scalars(program: Program) -> Iterator[Program]:
    """f(x, s) with s = 2.0  ->  f(x), with the literal"""
    for name, value in program.calls[-1].items():
        if not isinstance(value, TensorInput):
            yield without_unused_inputs(replaced(program, name, value))


def freeze_sizes(program: Program) -> Iterator[Program]:
    """n = x.size(0); a = x[mask]  ->  a literal and an input, all at once, so that the rest needs no real capture"""
    results = Results(program)
    for step in program.steps:
        is_masked = step.name == "getitem" and any(isinstance(index, Ref) for index in step.args[1:])
        if isinstance(step.result, str) and step.result in results and (step.name in TRACED_ONLY or is_masked):
            program = _frozen(program, step.result, results[step.result])
    yield without_unused_inputs(program)


def freeze_writes(program: Program) -> Iterator[Program]:
    """x.add_(1); return f(x)  ->  return f(x), where x starts as the write left it"""
    call = program.calls[0]
    values = dict(zip(call, materialise(call), strict=True))
    for index, (step, _) in enumerate(interpreter.steps_run(program.steps, values)):
        if step.mutates and step.result is None and (name := step.destination) in call:
            written = with_roles_of(call, {**call, name: as_input(values[name], keep_order=True)})
            rest = program.steps[:index] + program.steps[index + 1 :]
            yield from tidied(replace(program, calls=(written,), steps=rest))


def bypass_steps(program: Program) -> Iterator[Program]:
    """a = f(x, y); return g(a)  ->  return g(x)"""
    for step in reversed(program.steps):
        for name in step.defines:
            for operand in dict.fromkeys(step.reads):
                yield from tidied(replaced(program, name, Ref(operand)))


def write_to_result(program: Program) -> Iterator[Program]:
    """x.add_(y); return x  ->  return x.add(y)"""
    for index, step in enumerate(program.steps):
        only_writes = step.is_custom or step.name in ("setitem", "copy_", "fill_", "zero_")
        if step.result is not None or not step.mutates or only_writes:
            continue
        plain = step.op.removesuffix("_")
        if step.augments:
            plain = f"operator.{step.name[1:]}" + ("_" if step.name in ("iand", "ior") else "")
        name, written = f"{step.destination}_{index}", Ref(step.destination)
        functional = Step(plain, step.args, {k: v for k, v in step.kwargs.items() if k not in ("inplace", "out")}, name)
        rest = replaced(replace(program, steps=program.steps[index + 1 :]), written.name, Ref(name))
        steps = (*program.steps[:index], functional, *rest.steps)
        yield from tidied(replace(program, steps=steps, outputs=rest.outputs or (name,)))


def _defined(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        for block in step.blocks:
            yield from (*block.parameters, *_defined(block.steps))
        yield from step.defines


def renamed(program: Program) -> Program:
    """Inputs become x, y, z, ... and results a, b, c, ..., in order."""
    names = {
        old: letters[index] if len(group) <= len(letters) > 1 else f"{letters[0]}{index}"
        for group, letters in (
            ([name for name in program.parameters if name not in program.state], "xyzwuv"),
            (list(program.state), "S"),
            (dict.fromkeys(_defined(program.steps)), "abcdefghijkmnopqrst"),
        )
        for index, old in enumerate(group)
    }

    def block_renamed(block: Block) -> Block:
        parameters = tuple(names[name] for name in block.parameters)
        return replace(block, parameters=parameters, steps=tuple(map(results_renamed, block.steps)))

    def results_renamed(step: Step) -> Step:
        result = names[step.result] if isinstance(step.result, str) else tuple(names[name] for name in step.defines)
        return replace(step.map_blocks(block_renamed), result=result or None)

    def input_renamed(spec: Any) -> Any:
        shared = isinstance(spec, TensorInput) and isinstance(spec.data, Shared)
        return replace(spec, data=Shared(names[spec.data.name])) if shared else spec

    calls = tuple({names[name]: input_renamed(spec) for name, spec in call.items()} for call in program.calls)
    outputs = tuple(names[name] for name in program.outputs)
    steps = (step.substituted({old: Ref(new) for old, new in names.items()}) for step in program.steps)
    return replace(program, calls=calls, steps=tuple(map(results_renamed, steps)), outputs=outputs)
