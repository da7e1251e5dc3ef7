"""AOTAutograd's graphs of a program, recorded from one run under functionalization."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._higher_order_ops import auto_functionalize as hops
from torch.fx import GraphModule

from magi_fuzz.oracles.observation import Cotangent, Observation, cotangents, observe, storages_of, wants_gradient
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Shared
from magi_fuzz.program.ops import may_write, resolve, written_parameters
from magi_fuzz.program.steps import Step, leaves, map_leaves
from magi_fuzz.program.tensors import materialise, storage_key
from magi_fuzz.stages.direct.fakes import Fakes
from magi_fuzz.stages.direct.recorder import Entry, Recorder, aten, live, module_from
from magi_fuzz.stages.direct.symbols import SymbolicInputs
from magi_fuzz.stages.stage import (
    DirectGraphs,
    NeedsRealCapture,
    NeedsSymbols,
    inputs_by_first_use,
    require_known_size,
    require_static,
)

# Every integer dtype holds these, and they are unlikely sizes.
_STAND_INS = (83, 89, 97, 101, 103, 107, 109, 113, 79, 73, 71, 67)


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    torch._disable_functionalization()
    try:
        with torch._C._DisableTorchDispatch():
            yield
    finally:
        torch._enable_functionalization(reapply_views=True)


class _Trace:
    """One run of a program under functionalization."""

    def __init__(
        self, program: Program, device: str, arguments: dict[str, Any], recorder: Recorder, fakes: Fakes
    ) -> None:
        self.program, self.recorder, self.fakes = program, recorder, fakes
        self._has_symbols = isinstance(fakes, SymbolicInputs)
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
            if self._has_symbols:
                raise NeedsRealCapture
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

    def _auto_functionalized(self, step: Step) -> Any:
        """A custom op that writes, as AOTAutograd wraps it."""
        op: Any = resolve(step.op)
        op = op if isinstance(op, torch._ops.OpOverload) else op.default
        names = [each.name for each in op._schema.arguments]
        given = dict(zip(names, step.args, strict=False)) | dict(step.kwargs)
        values = {
            each.name: interpreter.evaluate(given.get(each.name, each.default_value), self.values)
            for each in op._schema.arguments
        }
        written = {each.name: values[each.name] for _, each in written_parameters(op._schema)}
        if not all(isinstance(each, torch.Tensor) and each._base is None for each in written.values()):
            raise NeedsRealCapture
        kwargs = {
            name: map_leaves(value, lambda leaf: self._entry(leaf).value if isinstance(leaf, torch.Tensor) else leaf)
            for name, value in values.items()
        }
        wrapper, run = hops.auto_functionalized, hops.auto_functionalized_dense
        if torch._inductor.config.enable_auto_functionalized_v2:
            wrapper, run = hops.auto_functionalized_v2, hops.auto_functionalized_v2_dense  # type: ignore[assignment]
            bases = list(map(kwargs.pop, written))
            kwargs |= {f"_{name}_base_index": at for at, name in enumerate(written)} | {"_all_bases": bases}
        with _unrecorded():
            results: Any = run(op, **kwargs)
        self.recorder.add_call(wrapper, (op,), kwargs, results)
        for tensor, result in zip(written.values(), results[-len(written) :], strict=True):
            torch._functionalize_replace(tensor, result)
            torch._functionalize_commit_update(tensor)
        returned = [each if each is None else torch._to_functional_tensor(each) for each in results[: -len(written)]]
        return returned[0] if len(returned) == 1 else tuple(returned)

    def _call(self, step: Step) -> Any:
        if self._has_symbols:
            return interpreter.call(step, self.values)
        require_known_size(step, self.values)
        if step.is_custom and may_write(step):
            return self._auto_functionalized(step)
        is_operator = step.op.startswith("operator.")
        on_numbers = is_operator and not any(isinstance(self.values[name], torch.Tensor) for name in step.reads)
        return self._number(step) if on_numbers or step.name == "item" else interpreter.call(step, self.values)

    def _forward(self, program: Program) -> None:
        for step in program.steps:
            interpreter.bind(step, self._call(step), self.values)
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
        with _unrecorded():
            seeds = [torch.ones(root.shape, dtype=root.dtype, device=root.device) for root in roots]
        self.tangents = [self.recorder.add("placeholder", None, (), {}, seed) for seed in seeds]
        wanted = list(filter(wants_gradient, sources))
        wrapped = [torch._to_functional_tensor(seed) for seed in seeds]
        found = iter(torch.autograd.grad(roots, wanted, wrapped, allow_unused=True))
        gradients = [next(found) if source.requires_grad else None for source in sources]
        self.gradients = [None if gradient is None else self._entry(gradient) for gradient in gradients]


def _is_wait(target: Any) -> bool:
    return str(target) == "_c10d_functional.wait_tensor.default"


def _modules(trace: _Trace, is_joint: bool) -> list[GraphModule]:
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
    primals = {f"primals_{position}": entry for position, entry in enumerate(trace.inputs, 1)}
    tangents = {f"tangents_{position}": entry for position, entry in enumerate(trace.tangents, 1)}
    if is_joint:
        results = [*trace.outputs, *trace.gradients]
        body = [entry for entry in (*forward_body, *backward_body) if entry not in trace.writes] + trace.writes
        return [module_from(primals | tangents, body, results, trace.fakes)]
    read_later = {operand for entry in backward_body for operand in entry.operands} | set(gradients)
    saved = [entry for entry in forward if entry in read_later]
    carried = {f"saved_{position}": entry for position, entry in enumerate(saved, 1)} | tangents
    return [
        module_from(primals, forward_body, [*trace.outputs, *saved], trace.fakes),
        module_from(carried, backward_body, trace.gradients, trace.fakes),
    ]


def _require_recordable(program: Program) -> None:
    if program.has_gradients and program.has_custom_ops:
        raise NeedsRealCapture
    if any(isinstance(spec.data, Shared) for spec in program.tensor_inputs) and program.mutates:
        raise NeedsRealCapture  # AOTAutograd merges such inputs into one base


def _with_symbols(program: Program, device: str, recorder: Recorder) -> DirectGraphs:
    if program.has_gradients or program.has_custom_ops:
        raise NeedsRealCapture
    inputs = SymbolicInputs(program, device)
    with inputs.running():
        trace = _Trace(program, device, inputs.tensors, recorder, inputs)
        (module,) = _modules(trace, is_joint=False)
        inputs.spell_out(module.graph, "val")

    def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
        return observe(lambda *given: graphs[0](*inputs.arguments(given)), arguments, make)

    return DirectGraphs([module], run, inputs.accepts, inputs.context)


def functional_graphs(
    program: Program, device: str, recorder: Callable[[], Recorder] = Recorder, is_joint: bool = False
) -> DirectGraphs:
    """With gradients, a forward and a backward graph, or the joint graph of both."""
    _require_recordable(program)
    try:
        require_static(program)
        reals = dict(zip(program.parameters, materialise(program.calls[0], device), strict=True))
        trace = _Trace(program, device, reals, recorder(), Fakes())
    except NeedsSymbols:
        return _with_symbols(program, device, recorder())
    positions = [program.parameters.index(name) for name in trace.names]
    differentiable, count = trace.differentiable, len(trace.differentiable)
    like = [entry.value for entry in trace.outputs] if is_joint else []

    def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
        before, given = storages_of(arguments), [arguments[position] for position in positions]
        gradients: list[torch.Tensor | None] = [None] * len(arguments)
        with torch.no_grad():
            results = graphs[0](*given, *cotangents(like, differentiable, make))
            outputs, rest = results[:count], results[count:]
            if any(differentiable):
                found = rest if is_joint else graphs[1](*rest, *cotangents(outputs, differentiable, make))
                for position, gradient in zip(positions, found, strict=True):
                    gradients[position] = gradient
        return Observation(outputs, arguments, differentiable, gradients, before)

    arguments, outputs = list(reals.values()), [entry.value for entry in trace.outputs]
    is_all = not (program.has_gradients or program.has_custom_ops or trace.writes or trace.recorder.stand_ins)
    observed = (
        Observation(outputs, arguments, differentiable, [None] * len(reals), storages_of(arguments)) if is_all else None
    )
    return DirectGraphs(_modules(trace, is_joint), run, observed=observed)
