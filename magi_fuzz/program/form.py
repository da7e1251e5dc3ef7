"""Whether a program is well formed, which can be told without running it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence

from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.inputs import BUFFER, PARAMETER, Call, Shared, TensorInput, state_of
from magi_fuzz.program.modules.layers import LAYERS, NAME, settings_of
from magi_fuzz.program.printer import OPERATORS
from magi_fuzz.program.steps import ATTRIBUTES, BUILT_INS, COND, WHILE_LOOP, Block, Constant, Ref, Step, leaves, walk
from magi_fuzz.program.training.wrappers import FUNCTION, WRAPPERS


def _check_step(step: Step, where: str) -> None:
    if step.op not in (*BUILT_INS, *WRAPPERS) and not re.fullmatch(
        r"(operator|torch(\.(linalg|special|fft|ops(\.\w+){1,2}))?|Tensor|F|nn)\.\w+", step.op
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


def _check_path(path: object, where: str) -> None:
    is_path = isinstance(path, str) and re.fullmatch(r"(?!\d)((?!__)(\d+|[A-Za-z_]\w*)(\.(?!$)|$))+", path, re.ASCII)
    if not is_path or any(map(keyword.iskeyword, str(path).split("."))) or "\n" in str(path):
        raise UsageError(f"{where}: {path!r:.60} is not the name of an attribute")


def check_layer(step: Step, inputs: Call, where: str = "a step") -> None:
    """Raises UsageError unless its tensors are the module's own, and its settings are literals."""
    if (layer := LAYERS.get(step.name)) is None:
        raise UsageError(f"{where}: there is no layer {step.op}")
    _check_path(step.kwargs.get(NAME, layer.attribute), where)
    shapes, settings = {}, settings_of(step.name, step.kwargs)
    for slot in (slot for slot in layer.slots if slot in step.kwargs):
        role, given = PARAMETER if slot in layer.parameters else BUFFER, step.kwargs[slot]
        spec = inputs.get(given.name) if isinstance(given, Ref) else None
        if not isinstance(spec, TensorInput) or spec.role != role:
            raise UsageError(f"{where}: the {slot} of {step.op} must be a {role}")
        shapes[slot] = spec.shape
    is_literal = all(isinstance(leaf, int | float | str | None) for leaf in leaves(list(settings.values())))
    if not is_literal or "device" in settings or not step.args:
        raise UsageError(f"{where}: {step.op} takes its input first, and only numbers and words as its settings")
    try:
        layer.arguments(shapes, settings)
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"{where}: {step.op} lacks a tensor or a setting, or has a tensor of the wrong rank") from None


def check_state(name: str, spec: TensorInput) -> None:
    if not spec.is_compact:
        raise UsageError(f"the {spec.role} {name} must be contiguous, with values of its own")
    if (spec.dtype not in DIFFERENTIABLE) if spec.role == PARAMETER else spec.requires_grad:
        raise UsageError(f"{name}: only a parameter may require a gradient, and it must hold floats")
    if spec.attribute:
        _check_path(spec.attribute, name)
        if spec.attribute.rpartition(".")[2].isdigit():
            raise UsageError(f"{name}: {spec.attribute!r:.60} is not the name of an attribute")


def _check_module(program: Program) -> None:
    state = program.state
    for name, spec in state.items():
        check_state(name, spec)
    if any(repr(state_of(call)) != repr(state) for call in program.calls[1:]):
        raise UsageError("every call must have the same parameters, buffers and constants")
    if any(isinstance(spec.data, Shared) and spec.data.name in state for spec in program.tensor_inputs):
        raise UsageError("no input may share the storage of a parameter, a buffer or a constant")
    for number, step in enumerate(program.all_steps, 1):
        if step.is_layer:
            check_layer(step, state, f"step {number}")
        if step.op == FUNCTION:
            raise UsageError(f"step {number}: a module cannot hold an autograd.Function")
    names = {*program.parameters, *(name for step in program.all_steps for name in step.defines)}
    if taken := names & {"self", "nn"}:
        raise UsageError(f"the name {taken.pop()!r} is reserved in a module")


def is_fitting_wrapper(step: Step) -> bool:
    wrapper, blocks = WRAPPERS[step.op], step.blocks
    inner = [each for block in blocks for each in walk(block.steps)]
    return (
        list(map(type, step.args)) == [Block] * len(wrapper.blocks) + [Ref] * wrapper.operands
        and tuple(len(block.parameters) for block in blocks) == wrapper.blocks
        and all(isinstance(each, str) for each in (step.result, *(block.result for block in blocks)))
        and all(isinstance(value, int | str | Constant) for value in step.kwargs.values())
        and not any(each.mutates or each.is_custom or each.op in (COND, WHILE_LOOP) for each in inner)
        # A class is printed outside the program.
        and not (step.op == FUNCTION and any(block.captures for block in blocks))
    )


def _has_fitting_blocks(step: Step) -> bool:
    if step.is_wrapper:
        return is_fitting_wrapper(step)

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
    if program.is_module or any(spec.role for spec in program.tensor_inputs):
        _check_module(program)
