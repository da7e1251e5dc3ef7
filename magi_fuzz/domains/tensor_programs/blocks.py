"""Reductions over control flow and wrappers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from magi_fuzz.domains.tensor_programs import arguments, steps
from magi_fuzz.domains.tensor_programs.steps import tidied
from magi_fuzz.program.data import Program
from magi_fuzz.program.steps import COND, WHILE_LOOP, Block, Constant, Ref, Step

# These never run the program, so they work on a block as well.
_WITHIN = (
    steps.drop_steps,
    steps.return_earlier,
    steps.bypass_steps,
    arguments.drop_arguments,
    arguments.simplify_arguments,
)


def _inlined(program: Program, index: int, block: Block, given: Sequence[Ref]) -> Program:
    step = program.steps[index]
    parameters = dict(zip(block.parameters, given, strict=True))
    results = {name: parameters.get(out, Ref(out)) for name, out in zip(step.defines, block.outputs, strict=False)}
    body = [each.substituted(parameters) for each in block.steps]
    body += [each.substituted(results) for each in program.steps[index + 1 :]]
    outputs = tuple(results[name].name if name in results else name for name in program.outputs)
    return replace(program, steps=(*program.steps[:index], *body), outputs=outputs)


def inline_blocks(program: Program) -> Iterator[Program]:
    """torch.cond(p, lambda: f(x), ...)  ->  f(x);  a loop  ->  one trip of its body, or its test

    checkpoint(f, x)  ->  f(x)
    """
    for index, step in enumerate(program.steps):
        for block in step.blocks[:1] if step.is_wrapper else reversed(step.blocks):
            given = step.args[2] if step.op == WHILE_LOOP else step.args[len(step.blocks) :][: len(block.parameters)]
            yield from tidied(_inlined(program, index, block, given))


def _without_result(step: Step, position: int) -> Step:
    def others(items: Sequence[str]) -> tuple[str, ...]:
        return (*items[:position], *items[position + 1 :])

    def shorter(block: Block) -> Block:
        result = block.result if isinstance(block.result, str) else others(block.result)
        return Block(others(block.parameters), block.steps, result).without_dead_steps()

    step = replace(step.map_blocks(shorter), result=others(step.defines))
    return step if step.op == COND else replace(step, args=(*step.args[:2], others(step.args[2])))


def _simpler_blocks(block: Block) -> Iterator[Block]:
    body = Program(({},), block.steps, block.outputs)
    for reduction in (inline_blocks, simplify_blocks, *_WITHIN):
        for simpler in reduction(body):
            if len(simpler.outputs) == len(block.outputs):
                yield replace(block, steps=simpler.steps).returning(simpler.outputs)
    for index, step in enumerate(block.steps):
        for name in step.reads if isinstance(step.result, str) else ():
            for keywords in ({}, {"memory_format": Constant("contiguous_format")}):
                copy = Step("Tensor.clone", (Ref(name),), keywords, step.result)
                alive = replace(body, steps=(*body.steps[:index], copy, *body.steps[index + 1 :])).without_dead_steps()
                yield replace(block, steps=alive.steps)


def _simpler_steps(step: Step) -> Iterator[Step]:
    for position in range(len(step.defines) if len(step.defines) > 1 else 0):
        yield _without_result(step, position)
    if step.op == COND:
        predicate, first, second = step.args
        yield from (replace(step, args=(predicate, block, block)) for block in (first, second))
        # Alike, the two must shrink together or their results would no longer match.
        if first == second:
            yield from (replace(step, args=(predicate, block, block)) for block in _simpler_blocks(first))
    for block in step.blocks:
        for simpler in _simpler_blocks(block):
            yield replace(step, args=tuple(simpler if argument is block else argument for argument in step.args))


def simplify_blocks(program: Program) -> Iterator[Program]:
    """Fewer results, and fewer or simpler steps in each block, for a failure that needs the nesting."""
    for index, step in enumerate(program.steps):
        for simpler in _simpler_steps(step) if step.blocks else ():
            yield from tidied(replace(program, steps=(*program.steps[:index], simpler, *program.steps[index + 1 :])))
