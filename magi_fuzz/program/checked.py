"""Runs a program while holding it to eager's rules and to those that torch sets for control flow."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.program import control, interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import DefinedOnly, UndefinedBehaviour, check_scalar, run_defined, tensors_in
from magi_fuzz.program.defined.stray_memory import check_no_stray_memory
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.inputs import BUFFER, Call, row_major, state_of
from magi_fuzz.program.modules.layers import TRAINING
from magi_fuzz.program.steps import COND, RESTRUCTURING, Block, Step
from magi_fuzz.program.tensors import dtype_name, materialise, storage_key

_LACK = re.compile(
    r"not (yet |currently )?(implemented|supported)|(un|not |n't )support|only support|NYI", re.IGNORECASE
)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UndefinedBehaviour(f"control flow {otherwise}")


def is_row_major(value: Any) -> bool:
    """Whether it has the one layout that a block may return."""
    is_tensor = isinstance(value, Tensor)
    return is_tensor and value.stride() == row_major(tuple(value.shape)) and not value.storage_offset()


def _types(values: Any) -> list[Any]:
    values = values if isinstance(values, tuple) else (values,)
    _require(all(map(is_row_major, values)), "returns or carries something other than a contiguous tensor")
    return [(value.dtype, value.shape) for value in values]


def _are_apart(tensors: Sequence[Tensor]) -> bool:
    return len(set(map(storage_key, tensors))) == len(tensors)


def _run_block(block: Block, values: dict[str, Any], outer: list[Tensor], arguments: Sequence[Tensor] = ()) -> Any:
    given = [*outer, *arguments]
    _require(_are_apart(given), "is given tensors that share storage")
    storages = set(map(storage_key, given))

    def call(step: Step, known: dict[str, Any]) -> Any:
        _require(not step.mutates or storage_key(known[step.destination]) not in storages, "writes to an outer tensor")
        _require(not (step.is_layer and step.kwargs.get(TRAINING)), "holds a layer in training")
        return checked_call(step, known)

    result = interpreter.run_block(block, values, *arguments, call=call)
    _types(result)
    _require(_are_apart([*given, *(result if isinstance(result, tuple) else (result,))]), "returns an alias")
    return result


def _run_control_flow(step: Step, values: dict[str, Any]) -> Any:
    """Every block runs at least once, since tracing enters them all."""
    first, second = step.blocks
    captured = [values[name] for name in dict.fromkeys(first.captures + second.captures)]
    _require(not any(isinstance(value, torch.Size) for value in captured), "reads a whole size from outside")
    outer = [value for value in captured if isinstance(value, Tensor)]
    _require(not any(getattr(values[name], "requires_grad", False) for name in step.reads), "needs a gradient")
    if step.op == COND:
        predicate = interpreter.evaluate(step.args[0], values)
        _require(isinstance(predicate, Tensor) and predicate.dtype == torch.bool, "has a test that is no bool tensor")
        if_true, if_false = (_run_block(block, values, outer) for block in step.blocks)
        _require(_types(if_true) == _types(if_false), "has branches with different results")
        return if_true if predicate else if_false
    carried = interpreter.evaluate(step.args[2], values)

    def test(*arguments: Tensor) -> Any:
        answer = _run_block(first, values, outer, arguments)
        _require(_types(answer) == [(torch.bool, ())], "has a test that is no 0-d bool tensor")
        return answer

    def body(*arguments: Tensor) -> Any:
        result = _run_block(second, values, outer, arguments)
        _require(_types(result) == _types(carried), "changes the shape or dtype of what it carries")
        return result

    body(*carried)
    return control.while_loop(test, body, carried)


def checked_call(step: Step, values: dict[str, Any]) -> Any:
    """For use under DefinedOnly."""
    if step.is_internal and not step.draws:
        check_no_stray_memory(step, values)
    result = (_run_control_flow if step.blocks and not step.is_wrapper else interpreter.call)(step, values)
    check_scalar(result)
    has_parts = isinstance(result, tuple | list) and not isinstance(result, torch.Size)
    if step.result and isinstance(step.result, tuple) != has_parts:
        raise TypeError(f"each result of {step.op} needs a name of its own")
    return result


def check_restructuring(step: Step, values: dict[str, Any], arguments: Iterable[Any]) -> None:
    if step.name in RESTRUCTURING and any(values[step.reads[0]] is argument for argument in arguments):
        raise UndefinedBehaviour("torch.compile does not support reshaping an input in place")


def _run_checked(program: Program, call: Call) -> list[Any]:
    values = dict(zip(call, materialise(call), strict=True))
    arguments = list(values.values())
    if program.draws:
        torch.manual_seed(0)
    for step in program.steps:
        check_restructuring(step, values, arguments)
        interpreter.bind(step, checked_call(step, values), values)
    outputs = [values[name] for name in program.outputs]
    if any(arguments[list(call).index(name)]._version for name, spec in state_of(call).items() if spec.role != BUFFER):
        raise UndefinedBehaviour("a pass may take it that only buffers are written to")
    if any(isinstance(output, torch.Size) for output in outputs):
        raise TypeError("an output must be a tensor or a number")
    # Eager puts off its complaint about a missing derivative, but torch.compile traces this backward pass at once.
    if written := [argument for argument in arguments if getattr(argument, "grad_fn", None)]:
        torch.autograd.backward([argument.sum() for argument in written])
    return outputs + arguments


def check_defined(program: Program) -> None:
    """Runs the program on the host, and raises whatever eager or the rules do."""
    for call in program.calls:
        run_defined(functools.partial(_run_checked, program, call))
        # Under a dispatch mode, some ops take another route that accepts more: `linear` adds its bias out of place.
        interpreter.run(program, materialise(call))


def is_defined(program: Program) -> bool:
    try:
        check_defined(program)
    except Exception:
        return False
    return True


def is_complaint(error: BaseException) -> bool:
    """Whether eager finds fault with a call, as against lacking a kernel for it."""
    is_lack = isinstance(error, NotImplementedError) or _LACK.search(str(error))
    return isinstance(error, RuntimeError | ValueError | IndexError | TypeError | AssertionError) and not is_lack


def is_rejected(program: Program) -> bool:
    """Whether eager raises at a step that a result depends on, with nothing undefined before that."""
    if len(program.calls) > 1:
        return False
    values = dict(zip(program.parameters, materialise(program.calls[-1]), strict=True))
    for step in program.steps:
        try:
            with DefinedOnly():
                result = checked_call(step, values)
        except Exception as error:
            return is_complaint(error) and step in program.without_dead_steps().steps
        with contextlib.suppress(TypeError, ValueError):
            interpreter.bind(step, result, values)
    try:  # under a dispatch mode, some ops do not check values: `quantile` takes any q
        interpreter.run(program.without_dead_steps(), materialise(program.calls[-1]))
    except Exception as error:
        return is_complaint(error)
    return False


def dtypes_in(program: Program) -> set[str]:
    values = dict(zip(program.parameters, materialise(program.calls[-1]), strict=True))
    deque(interpreter.steps_run(program.steps, values), 0)
    return {dtype_name(tensor.dtype) for tensor in tensors_in(values.values())}


def keeps_to(program: Program, dtypes: Collection[str], origin: Program | None = None) -> bool:
    """Whether a valid program has no dtype beyond these, masks, and those of the program that it was made from."""
    if len(dtypes) == len(DTYPES):
        return True
    return dtypes_in(program) <= {*dtypes, "bool", *(dtypes_in(origin) if origin else ())}
