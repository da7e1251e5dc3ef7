"""Turns any eager call into a Program, by noting the torch functions that it calls. It costs far less than Dynamo."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from magi_fuzz.program import ops
from magi_fuzz.program.data import Program
from magi_fuzz.program.defined import tensors_in
from magi_fuzz.program.dtypes import DTYPES
from magi_fuzz.program.form import check_form
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.printer import OPERATORS
from magi_fuzz.program.steps import ATTRIBUTES, Ref, Step
from magi_fuzz.program.tensors import as_input, dtype_name, is_plain_tensor
from magi_fuzz.stages.importing import NotImportable, as_literal

_MOST_STEPS, _MOST_ELEMENTS = 24, 1 << 14
_UNSAID = ("device", "layout", "pin_memory", "requires_grad", "generator")
_UNWANTED = ("unsafe", "sparse", "sparse_grad")


def _as_step(function: Any, args: tuple[Any, ...]) -> Step:
    """With no op if it has no spelling."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        attribute = f"Tensor.{function.__self__.__name__}"
        return Step(attribute if attribute in ATTRIBUTES else "", args)
    if (op := ops.spelling(function)) or not getattr(function, "__qualname__", "").startswith("Tensor"):
        return Step(op or "", args)
    word = name.strip("_").replace("rdiv", "rtruediv")
    for symbol, operands in ((word, args), (word.removeprefix("r"), args[::-1])) if name.startswith("__") else ():
        if found := next((each for each in (symbol, f"{symbol}_") if each in OPERATORS), None):
            return Step(f"operator.{found}", operands)
    return Step(f"Tensor.{name}", args)


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[str, TensorInput] = {}
        self.steps: list[Step] = []
        # By their ids, with the tensors themselves, so that no id is used again.
        self._known: dict[int, tuple[Ref, torch.Tensor]] = {}
        self._names = (f"v{number}" for number in itertools.count())

    def name_of(self, tensor: torch.Tensor) -> Ref:
        if id(tensor) not in self._known:
            if not is_plain_tensor(tensor) or dtype_name(tensor.dtype) not in DTYPES or tensor.numel() > _MOST_ELEMENTS:
                raise NotImportable("a program cannot hold one of its tensors")
            self.inputs[name := f"x{len(self.inputs)}"] = as_input(tensor.detach(), keep_order=True)
            self._known[id(tensor)] = Ref(name), tensor
        return self._known[id(tensor)][0]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._argument, value))
        return self.name_of(value) if isinstance(value, torch.Tensor) else value

    def _add(self, step: Step, results: list[torch.Tensor], has_parts: bool) -> None:
        step = step.map_leaves(lambda leaf: leaf if isinstance(leaf, Ref) else as_literal(leaf))
        if any(step.kwargs.get(key) for key in _UNWANTED):
            raise NotImportable("it skips its checks, or has a sparse gradient")
        if len(self.steps) >= _MOST_STEPS:
            raise NotImportable("it is too long")
        names = () if ops.is_in_place(step) else tuple(itertools.islice(self._names, len(results) or 1))
        self._known |= {id(tensor): (Ref(name), tensor) for name, tensor in zip(names, results, strict=False)}
        self.steps.append(replace(step, result=(names if has_parts else names[0]) if names else None))

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, step = kwargs or {}, _as_step(func, args)
        if (not step.op and func.__name__ == "__get__") or step.op.startswith("torch.ops.profiler."):
            return func(*args, **kwargs)
        # Before the call, which may write to them.
        keywords = {key: self._argument(value) for key, value in kwargs.items() if key not in _UNSAID}
        step = Step(step.op, self._argument(step.args), keywords)
        try:
            result = func(*args, **kwargs)
        except Exception:
            self._add(step, [], has_parts=False)
            raise
        # A size or a number that is read from a tensor becomes a literal.
        if (results := list(tensors_in([result]))) or (step.op and step.mutates):
            self._add(step, results, has_parts=not isinstance(result, torch.Tensor))
        return result


def recorded(call: Callable[[], Any], raises: bool = False) -> Program:
    """With `raises`, up to the step at which the call does. Raises whatever it does, or UsageError."""
    recorder = _Recorder()
    try:
        with recorder:
            returned = call()
        outputs = tuple(dict.fromkeys(recorder.name_of(each).name for each in tensors_in([returned])))
    except Exception as error:
        if not raises or isinstance(error, NotImportable):
            raise
        outputs = recorder.steps[-1].defines
    program = Program(({},), tuple(recorder.steps), outputs).without_dead_steps()
    used = {*outputs, *(name for step in program.steps for name in step.reads)}
    program = replace(program, calls=({name: spec for name, spec in recorder.inputs.items() if name in used},))
    if not program.steps:
        raise NotImportable("it has no tensor operation")
    check_form(program)
    ops.check_ops(program.steps)
    return program
