"""What an author forgets around a rewritten call: other users, writes, mixed dtypes, and other ways to spell it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any

from magi_fuzz.domains.tensor_programs.neighbours.arguments import parameters_of
from magi_fuzz.domains.tensor_programs.neighbours.inputs import reshaped, retyped
from magi_fuzz.domains.tensor_programs.steps import with_input, with_step
from magi_fuzz.generators.table import ROW_OF
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.inputs import BUFFER, Fill, TensorInput
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.steps import Constant, Ref, Step

_MIXED_IN = ("float16", "float32", "float64", "bfloat16", "int64")


def _inserted(program: Program, at: int, *steps: Step) -> Program:
    return replace(program, steps=(*program.steps[:at], *steps, *program.steps[at:]))


def _uses(program: Program) -> Iterator[Program]:
    end = len(program.steps)
    for name in (name for step in program.steps for name in step.defines):
        outputs = tuple(each for each in program.outputs if each != name)
        for op, arguments in (("operator.add", (1,)), ("Tensor.unsqueeze", (0,))):
            used = _inserted(program, end, Step(op, (Ref(name), *arguments), {}, f"again{end}"))
            yield replace(used, outputs=(*outputs, f"again{end}"))
        # Returned if it was not; and otherwise unused.
        yield replace(
            program, outputs=(*outputs, name) if name not in program.outputs else outputs or program.parameters[:1]
        )


def _twins(program: Program) -> Iterator[Program]:
    """Each step a second time, on the same operands or on its own result. Both results are returned."""
    end = len(program.steps)
    for step in program.steps:
        if isinstance(step.result, str) and not step.mutates:
            twin, outputs = replace(step, result=f"twin{end}"), (*program.outputs, step.result, f"twin{end}")
            for each in (twin, *(twin.substituted({name: Ref(step.result)}) for name in dict.fromkeys(step.reads))):
                yield replace(_inserted(program, end, each), outputs=tuple(dict.fromkeys(outputs)))


def _writes(program: Program) -> Iterator[Program]:
    """To each value, after each step."""
    names = [name for name in program.parameters if name not in program.state or program.state[name].role == BUFFER]
    for at, step in enumerate(program.steps, 1):
        names += step.defines
        yield from (_inserted(program, at, Step("Tensor.add_", (Ref(name), 1))) for name in names)


def _buffer_writes(program: Program) -> Iterator[Program]:
    """A weight becomes a buffer that each call updates, as a cache is."""
    for name, spec in list(program.state.items())[:2]:
        buffered = replace(program, calls=({**program.calls[0], name: replace(spec, role=BUFFER)},))
        update = Step("operator.add", (Ref(name), 1), {}, f"{name}_update")
        rows = Step("torch.tensor", ([0],), {}, f"{name}_rows")
        for steps in (
            (update, Step("Tensor.copy_", (Ref(name), Ref(f"{name}_update")))),
            (rows, Step("operator.setitem", (Ref(name), Ref(f"{name}_rows"), 7))),
        ):
            yield _inserted(buffered, len(program.steps), *steps)


def _with_gradients(program: Program) -> Program:
    def changed(spec: Any) -> Any:
        return (
            replace(spec, requires_grad=True)
            if getattr(spec, "dtype", "") in DIFFERENTIABLE and not spec.role
            else spec
        )

    return replace(program, calls=({name: changed(spec) for name, spec in program.calls[0].items()},))


def _inputs(program: Program) -> Iterator[Program]:
    specs = {name: spec for name, spec in program.calls[0].items() if isinstance(spec, TensorInput)}
    yield _with_gradients(program)
    for name, spec in specs.items() if len(specs) > 1 else ():
        yield from (retyped(program, {name: spec}, dtype) for dtype in _MIXED_IN if dtype != spec.dtype)
    # One input stays wide while the rest of the program is narrow, as a residual does.
    for name, spec in specs.items() if len(specs) > 1 else ():
        others = {other: each for other, each in specs.items() if other != name and each.dtype == spec.dtype}
        narrow = retyped(retyped(program, others, "float16"), {name: spec}, "float32")
        yield from (narrow, narrow.with_literals({Constant(spec.dtype): Constant("float16")}))


def _spellings(program: Program) -> Iterator[Program]:
    """Each overload, each way to write the op, and each argument by position and by keyword."""
    for at, step in enumerate(program.steps):
        row, packet = ROW_OF.get(step.op), getattr(resolve(step.op), "overloadpacket", None)
        ops = [*row.spellings, *row.in_place_spellings] if row else []
        ops += [f"{step.op.rpartition('.')[0]}.{name}" for name in packet.overloads()] if packet else []
        for other in (replace(step, op=op) for op in dict.fromkeys(ops) if op != step.op):
            yield from [with_step(program, at, other)] if other.mutates == step.mutates else []
        if not step.is_layer:
            op = f"torch.{row.name}" if row and step.op.startswith("operator.") and not step.mutates else step.op
            names = ["input" if name == "self" else name for name in parameters_of(step)]
            for kept in range(min(len(step.args), len(names))):
                kwargs = dict(zip(names[kept:], step.args[kept:], strict=False)) | dict(step.kwargs)
                yield with_step(program, at, Step(op, step.args[:kept], kwargs, step.result))
            defaults = {name: default for name, (default, _) in parameters_of(step).items()}
            later = list(defaults)[len(step.args) :]
            for count in range(1, len(later) + 1):
                args = (*step.args, *(step.kwargs.get(name, defaults[name]) for name in later[:count]))
                kwargs = {key: each for key, each in step.kwargs.items() if key not in later[:count]}
                if all(isinstance(each, int | float | str | list | tuple | Ref | Constant | None) for each in args):
                    yield with_step(program, at, Step(op, args, kwargs, step.result))


def _orders(program: Program) -> Iterator[Program]:
    """Of operands, of pieces, and of two steps, whether or not one feeds the other."""
    for at, step in enumerate(program.steps):
        for names in (list(dict.fromkeys(step.reads)), list(step.defines)):
            for order in list(permutations(names))[1:6] if 1 < len(names) < 5 else ():
                swaps = dict(zip(names, map(Ref, order), strict=True))
                is_own = names[0] in step.defines
                yield with_step(program, at, replace(step, result=order) if is_own else step.substituted(swaps))
    for at, (first, second) in enumerate(zip(program.steps, program.steps[1:], strict=False)):
        pair = second, first
        if isinstance(first.result, str) and first.result in second.reads and first.reads:
            inner = replace(second.substituted({first.result: Ref(first.reads[0])}), result=first.result)
            pair = inner, replace(first.substituted({first.reads[0]: Ref(first.result)}), result=second.result)
        yield replace(program, steps=(*program.steps[:at], *pair, *program.steps[at + 2 :]))


def _through(program: Program, at: int, name: str, op: str, *arguments: Any) -> Program:
    """One step gets the result of an op on one of its operands."""
    made = f"{name}_{len(program.steps)}_{at}"
    changed = with_step(program, at, program.steps[at].substituted({name: Ref(made)}))
    return _inserted(replace(changed, calls=program.calls), at, Step(op, (Ref(name), *arguments), {}, made))


def _look_alikes(program: Program) -> Iterator[Program]:
    """A value is easily taken for a copy of it, and one piece of a tensor for another."""
    reads = [(at, name) for at, step in enumerate(program.steps) for name in dict.fromkeys(step.reads)]
    for name, spec in program.calls[0].items():
        users = [at for at, each in reads if each == name]
        if len(users) > 1 and isinstance(spec, TensorInput):
            pieces = reshaped(program, {name: (2, *spec.shape)})
            for at in reversed(users):
                pieces = _through(pieces, at, name, "operator.getitem", int(at == users[-1]))
            yield pieces
    for op in ("Tensor.detach", "Tensor.clone", "Tensor.t", "Tensor.contiguous"):
        for base in (_with_gradients(program), program):
            yield from (_through(base, at, name, op) for at, name in reversed(reads) if name in program.parameters)


def _optional_tensors(program: Program) -> Iterator[Program]:
    """Such as a bias, of each size that an input has."""
    sizes = dict.fromkeys((spec.dtype, size) for spec in program.tensor_inputs for size in spec.shape)
    for at, step in reversed(list(enumerate(program.steps))):
        parameters = {} if step.is_layer else parameters_of(step)
        for position, (name, (_, kind)) in enumerate(parameters.items()):
            is_absent = name not in step.kwargs and step.args[position : position + 1] in ((), (None,))
            for dtype, size in (
                sizes if is_absent and (kind == "Optional[Tensor]" or name in ("bias", "weight")) else ()
            ):
                grown, fresh = with_input(program, TensorInput(dtype, (size,), Fill(size, 1, 2, 9)))
                args = (*step.args[:position], Ref(fresh), *step.args[position + 1 :])
                yield from [with_step(grown, at, replace(step, args=args))] if position <= len(step.args) else []
                yield with_step(grown, at, replace(step, kwargs={**step.kwargs, name: Ref(fresh)}))


def with_sizes_asked(program: Program) -> Iterator[Program]:
    """full((2, 3), v)  ->  full(like.size(), v), and the like for other ops that take a shape, such as `view`"""
    for at, step in enumerate(program.steps):
        for position, name in zip(range(len(step.args)), {} if step.is_layer else parameters_of(step), strict=False):
            given = step.args[position]
            if (
                name in ("size", "shape")
                and isinstance(given, list | tuple)
                and all(type(n) is int and n > 0 for n in given)
            ):
                shape = tuple(max(size, 2) if step.is_factory else size for size in given) or (2,)
                grown, like = with_input(program, TensorInput("float32", shape, Fill(math.prod(shape), 1, 2, 9)))
                asked = replace(step, args=(*step.args[:position], Ref(f"{like}_size"), *step.args[position + 1 :]))
                steps = (
                    *program.steps[:at],
                    Step("Tensor.size", (Ref(like),), {}, f"{like}_size"),
                    asked,
                    *program.steps[at + 1 :],
                )
                yield replace(grown, steps=steps)


# Their programs may be invalid.
SURROUNDINGS = (_orders, _uses, _twins, _inputs, _look_alikes, _optional_tensors, _buffer_writes, _writes, _spellings)
