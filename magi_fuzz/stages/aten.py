"""Stage `aten`: the functional graphs that AOTAutograd hands to a compiler."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_compiler
from torch.fx import GraphModule

from magi_fuzz.oracles.observation import Cotangent, Observation, cotangents, storages_of, wants_gradient
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import INTEGERS
from magi_fuzz.program.inputs import Shared
from magi_fuzz.program.ops import may_write, resolve
from magi_fuzz.program.steps import Step, leaves
from magi_fuzz.program.tensors import materialise, storage_key
from magi_fuzz.stages.fakes import Fakes
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.recorded_export import recorded_program
from magi_fuzz.stages.recorder import Entry, Recorder, aten, live, module_from
from magi_fuzz.stages.stage import (
    DirectGraphs,
    NeedsRealCapture,
    Stage,
    inputs_by_first_use,
    require_known_size,
    require_static,
)

# Every integer dtype holds these, and they are unlikely sizes.
_STAND_INS = (83, 89, 97, 101, 103, 107, 109, 113, 79, 73, 71, 67)


class _Trace:
    """One run of a program under functionalization."""

    def __init__(self, program: Program, device: str) -> None:
        self.recorder, self.fakes = Recorder(), Fakes()
        self.program = program
        arguments = dict(zip(program.parameters, materialise(program.calls[0], device), strict=True))
        self.names = inputs_by_first_use(program)
        self.inputs = [self.recorder.add("placeholder", None, (), {}, arguments[name].detach()) for name in self.names]
        self.values: dict[str, Any] = {
            name: torch._to_functional_tensor(entry.value).requires_grad_(arguments[name].requires_grad)
            for name, entry in zip(self.names, self.inputs, strict=True)
        }
        self.writes: list[Entry] = []
        self.outputs: list[Entry] = []
        self.differentiable: list[bool] = []
        self.tangents: list[Entry] = []
        self.gradients: list[Entry | None] = []
        with self.recorder:
            torch._enable_functionalization(reapply_views=True)
            try:
                self._forward(program.on(device))
                self.forward_length = len(self.recorder.entries)
                if any(self.differentiable):
                    self._backward()
            finally:
                torch._disable_functionalization()

    def _entry(self, value: Any) -> Entry:
        if not isinstance(value, torch.Tensor):
            return self.recorder.stand_ins[value]
        torch._functionalize_sync(value)
        return self.recorder.entry_of(torch._from_functional_tensor(value))

    def _number(self, step: Step) -> int | float:
        arguments = interpreter.evaluate(step.args, self.values)
        target: Callable[..., Any]
        if step.name == "item":
            if arguments[0].is_floating_point() or arguments[0].dtype == torch.bool:
                raise NeedsRealCapture  # torch rewrites the first into tensor math, and guards the second
            target, operands, symbol = (
                aten._local_scalar_dense.default,
                [self._entry(arguments[0])],
                self.fakes.symbol(int),
            )
        else:
            operands = [self.recorder.stand_ins.get(argument, argument) for argument in arguments]
            target = resolve(step.op)
            symbol = target(*(operand.value if isinstance(operand, Entry) else operand for operand in operands))
        taken = {leaf for other in self.program.steps for leaf in leaves(other.args) if isinstance(leaf, int | float)}
        free = [number for number in _STAND_INS if number not in taken and number not in self.recorder.stand_ins]
        if not free or not isinstance(symbol, torch.SymInt | torch.SymFloat):
            raise NeedsRealCapture
        stand_in = free[0] if isinstance(symbol, torch.SymInt) else float(free[0])
        self.recorder.stand_ins[stand_in] = self.recorder.add("call_function", target, operands, {}, symbol)
        return stand_in

    def _forward(self, program: Program) -> None:
        for step in program.steps:
            require_known_size(step, self.values)
            on_numbers = step.op.startswith("operator.") and not any(
                isinstance(self.values[name], torch.Tensor) for name in step.reads
            )
            result = self._number(step) if on_numbers or step.name == "item" else interpreter.call(step, self.values)
            interpreter.bind(step, result, self.values)
        written = {}
        for name, original in zip(self.names, self.inputs, strict=True):
            if (latest := self._entry(self.values[name])) is not original:
                if self.values[name].requires_grad:
                    raise NeedsRealCapture  # returned, and written back outside the graph
                write = self.recorder.add("call_function", aten.copy_.default, (original, latest), {}, original.value)
                self.writes.append(write)
                written[latest] = write
        self.returned = [self.values[name] for name in dict.fromkeys(program.outputs)]
        if any(isinstance(value, float) for value in self.returned):
            raise NeedsRealCapture
        self.outputs = [written.get(entry, entry) for entry in map(self._entry, self.returned)]
        self.differentiable = list(map(wants_gradient, self.returned))

    def _backward(self) -> None:
        roots = list(filter(wants_gradient, self.returned))
        sources = [self.values[name] for name in self.names]
        storages = [storage_key(tensor) for tensor in (*roots, *sources)]
        if any(storages.count(key) > 1 or root._base is not None for key, root in zip(storages, roots, strict=False)):
            raise NeedsRealCapture  # AOTAutograd differentiates their bases instead
        torch._disable_functionalization()
        with torch._C._DisableTorchDispatch():
            seeds = [torch.ones(root.shape, dtype=root.dtype, device=root.device) for root in roots]
        torch._enable_functionalization(reapply_views=True)
        self.tangents = [self.recorder.add("placeholder", None, (), {}, seed) for seed in seeds]
        wanted = list(filter(wants_gradient, sources))
        wrapped = [torch._to_functional_tensor(seed) for seed in seeds]
        found = iter(torch.autograd.grad(roots, wanted, wrapped, allow_unused=True))
        gradients = [next(found) if source.requires_grad else None for source in sources]
        self.gradients = [None if gradient is None else self._entry(gradient) for gradient in gradients]


def _is_wait(target: Any) -> bool:
    return str(target) == "_c10d_functional.wait_tensor.default"


def _modules(trace: _Trace) -> list[GraphModule]:
    entries = trace.recorder.entries
    forward, backward = entries[: trace.forward_length], entries[trace.forward_length :]
    effects = [entry for entry in forward if entry.target is aten._assert_async.msg or _is_wait(entry.target)]
    gradients = [entry for entry in trace.gradients if entry is not None]
    needed = live([*trace.outputs, *trace.writes, *effects, *gradients])
    forward_body, backward_body = (
        [e for e in part if e in needed and e.op != "placeholder"] for part in (forward, backward)
    )
    if not trace.tangents:
        inputs = {f"arg{position}_1": entry for position, entry in enumerate(trace.inputs)}
        return [module_from(inputs, forward_body, trace.outputs, trace.fakes)]
    read_later = {operand for entry in backward_body for operand in entry.operands} | set(gradients)
    saved = [entry for entry in forward if entry in read_later]
    primals = {f"primals_{position}": entry for position, entry in enumerate(trace.inputs, 1)}
    carried = {f"saved_{position}": entry for position, entry in enumerate(saved, 1)}
    carried |= {f"tangents_{position}": entry for position, entry in enumerate(trace.tangents, 1)}
    return [
        module_from(primals, forward_body, [*trace.outputs, *saved], trace.fakes),
        module_from(carried, backward_body, trace.gradients, trace.fakes),
    ]


class Aten(Stage):
    name = "aten"
    direct_options: ClassVar[Mapping[str, Any]] = {"item_dtypes": INTEGERS}
    capture_every, cost = 400, 4
    compiles_afresh = True

    def build(self, program: Program, device: str) -> DirectGraphs:
        require_static(program)
        if any(step.is_custom and (program.has_gradients or may_write(step)) for step in program.steps):
            raise NeedsRealCapture  # only AOTAutograd wraps those that write in `auto_functionalized`
        if any(isinstance(spec.data, Shared) for spec in program.tensor_inputs) and program.mutates:
            raise NeedsRealCapture  # AOTAutograd merges such inputs into one base
        trace = _Trace(program, device)
        positions = [program.parameters.index(name) for name in trace.names]
        differentiable = trace.differentiable

        def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
            before = storages_of(arguments)
            gradients: list[torch.Tensor | None] = [None] * len(arguments)
            with torch.no_grad():
                results = graphs[0](*[arguments[position] for position in positions])
                outputs, saved = results[: len(differentiable)], results[len(differentiable) :]
                if len(graphs) > 1:
                    tangents = cotangents(outputs, differentiable, make)
                    for position, gradient in zip(positions, graphs[1](*saved, *tangents), strict=True):
                        gradients[position] = gradient
            return Observation(outputs, arguments, differentiable, gradients, before)

        return DirectGraphs(_modules(trace), run)

    def in_aten(self, program: Program) -> Program | None:
        return recorded_program(program, self.name)

    def hook(self, compiler: Compiler) -> Compiler:
        backend: Compiler = aot_autograd(fw_compiler=make_boxed_compiler(compiler), keep_inference_input_mutations=True)
        return backend
