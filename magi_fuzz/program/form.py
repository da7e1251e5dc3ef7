"""Whether a program is well formed, which can be told without running it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.program.printer import OPERATORS
from magi_fuzz.program.steps import ATTRIBUTES, BUILT_INS, COND, WHILE_LOOP, Block, Ref, Step


def _check_step(step: Step, where: str) -> None:
    if step.op not in BUILT_INS and not re.fullmatch(
        r"(operator|torch(\.(linalg|special|fft|ops(\.\w+){1,2}))?|Tensor|F)\.\w+", step.op
    ):
        raise UsageError(f"{where}: {step.op!r:.60} is not a tensor operation")
    if step.op.startswith("operator.") and (OPERATORS.get(step.name) != len(step.args) or step.kwargs):
        raise UsageError(f"{where}: {step.op} with these arguments is not a Python operator")
    if (step.op.startswith("Tensor.") or step.augments) and not (step.args and isinstance(step.args[0], Ref)):
        raise UsageError(f"{where}: the first argument of {step.op} must be a tensor")
    if step.op.startswith("operator.") and step.mutates and step.result is not None:
        raise UsageError(f"{where}: {step.op} is a statement, and has no result")
    if step.op in ATTRIBUTES and (len(step.args) > 1 or step.kwargs):
        raise UsageError(f"{where}: {step.op} takes only the tensor")


def _has_fitting_blocks(step: Step) -> bool:
    def returns_the_result(block: Block) -> bool:
        return type(block.result) is type(step.result) and len(block.outputs) == len(step.defines) > 0

    blocks = sum(isinstance(leaf, Block) for leaf in step.leaves())
    match step.args:
        case (Ref(), Block(()) as first, Block(()) as second) if step.op == COND:
            return returns_the_result(first) and returns_the_result(second) and not step.kwargs
        case (Block(result=str()) as test, Block(result=tuple()) as body, tuple() as carried) if step.op == WHILE_LOOP:
            counts = {len(test.parameters), len(body.parameters), len(carried), len(step.defines)}
            return len(counts) == 1 and returns_the_result(body) and blocks == 2 and not step.kwargs
    return not blocks and step.op not in (COND, WHILE_LOOP)


def _check_reads(names: Sequence[str], visible: set[str], where: str) -> None:
    for name in names:
        if name not in visible:
            raise UsageError(f"{where}: {name} is used before it is defined")


def _define(names: Sequence[str], visible: set[str], where: str) -> None:
    for name in names:
        if name in visible:
            raise UsageError(f"{where}: {name} is defined twice")
        visible.add(name)


def _check_steps(steps: Sequence[Step], visible: set[str], prefix: str) -> None:
    outer = set(visible) if prefix != "step " else set()
    for number, step in enumerate(steps, 1):
        where = f"{prefix}{number}"
        _check_step(step, where)
        if not _has_fitting_blocks(step):
            raise UsageError(f"{where}: these are not the blocks, arguments and results that {step.op} takes")
        if step.augments and step.args[0].name in outer:
            raise UsageError(f"{where}: a block may not write to {step.args[0].name}, which it did not make")
        _check_reads(step.reads, visible, where)
        for block in step.blocks:
            inner = set(visible)
            _define(block.parameters, inner, where)
            _check_steps(block.steps, inner, f"{where}.")
        _define(step.defines, visible, where)


def check_form(program: Program) -> None:
    """Raises UsageError unless the program can be printed, and every name is defined once, before its uses."""
    visible = set(program.parameters)
    _check_steps(program.steps, visible, "step ")
    _check_reads(program.outputs, visible, "outputs")
