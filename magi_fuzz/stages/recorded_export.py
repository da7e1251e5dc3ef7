"""An ExportedProgram from one run on real tensors. `run_decompositions` costs thirty times as much."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch._export.utils import _is_preservable_cia_op
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.utils._pytree import tree_leaves, tree_structure

from magi_fuzz.program import interpreter, placement
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import BUFFER, CONSTANT, PARAMETER, ROLES
from magi_fuzz.program.modules.layers import LAYERS, TRAINING
from magi_fuzz.program.modules.source import ModuleSource
from magi_fuzz.program.steps import Ref
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.fakes import Fakes
from magi_fuzz.stages.importing import NodeReader
from magi_fuzz.stages.recorder import Entry, Recorder, aten, live, module_from
from magi_fuzz.stages.stage import NeedsRealCapture, require_static

_KINDS = {
    PARAMETER: specs.InputKind.PARAMETER,
    BUFFER: specs.InputKind.BUFFER,
    CONSTANT: specs.InputKind.CONSTANT_TENSOR,
    "": specs.InputKind.USER_INPUT,
}
_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_tables: dict[str, dict[Any, Any]] = {}


class _Decomposing(Recorder):
    def __init__(self, table: dict[Any, Any] | None) -> None:
        """With no table it is as AOTAutograd, which keeps no composite op whole."""
        super().__init__()
        self._table = table

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        # Indexing by a mask is the only sort whose size depends on values.
        is_index = op is aten.index.Tensor and all(each is None or each.dtype == torch.int64 for each in args[1])
        if op._schema.is_mutable or (_DEPENDS_ON_VALUES & {*op.tags} and not is_index):
            raise NeedsRealCapture
        is_kept = self._table is not None and _is_preservable_cia_op(op)
        decompose = (self._table or {}).get(op) or (None if is_kept else op.decompose)
        if decompose is not None and op is not aten.lift_fresh.default:
            with self:
                if (result := decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        return super().__torch_dispatch__(op, types, args, kwargs)


def _signature(inputs: list[specs.InputSpec], graph: torch.fx.Graph) -> tuple[Any, ModuleCallEntry]:
    returned = [specs.TensorArgument(node.name) for node in tree_leaves(graph.output_node().args)]
    outputs = [specs.OutputSpec(specs.OutputKind.USER_OUTPUT, each, None) for each in returned]
    given = tuple(spec.arg.name for spec in inputs if spec.target is None)
    call = ModuleCallSignature([], [], tree_structure((given, {})), tree_structure((0,) * len(outputs)), list(given))
    return specs.ExportGraphSignature(inputs, outputs), ModuleCallEntry("", call)


def _recorded(
    program: Program, device: str, stage: str, decompositions: Callable[[], Any] | None
) -> tuple[dict[str, Entry], list[Entry], list[Entry]]:
    """The inputs by name, the calls that matter, and the outputs."""
    require_static(program, layers=True)
    if any(step.is_layer and LAYERS[step.name].buffers and step.kwargs.get(TRAINING) for step in program.steps):
        raise NeedsRealCapture
    if decompositions and stage not in _tables:
        _tables[stage] = dict(decompositions().items())
    recorder = _Decomposing(_tables.get(stage))
    arguments = zip(program.parameters, materialise(program.calls[0], device), strict=True)
    inputs = {name: recorder.add("placeholder", None, (), {}, value.detach()) for name, value in arguments}
    with torch._C._AutoDispatchBelowAutograd(), recorder:
        results = interpreter.run(program.on(device), [entry.value for entry in inputs.values()])
    if not results or not all(isinstance(each, torch.Tensor) for each in results):
        raise NeedsRealCapture
    outputs = list(map(recorder.entry_of, results))
    needed = live([*outputs, *(entry for entry in recorder.entries if entry.target is aten._assert_async.msg)])
    return inputs, [entry for entry in recorder.entries if entry in needed and entry.op != "placeholder"], outputs


def recorded_program(program: Program, stage: str, decompositions: Callable[[], Any] | None = None) -> Program | None:
    """The same program, with a step for each call. None if only a real capture can tell them."""
    try:
        inputs, body, outputs = _recorded(program, "cpu", stage, decompositions)
        module = module_from(inputs, body, outputs, Fakes())
        reader = NodeReader(module, list(map(Ref, inputs)), (f"call{number}" for number in itertools.count()))
    except Exception as error:  # the recorder refuses some spellings that eager takes
        placement.require_usable(error)
        return None
    spelled = replace(program, steps=tuple(reader.steps), outputs=reader.outputs)
    return spelled if is_defined(spelled) else None


def recorded_export(program: Program, device: str, stage: str, decompositions: Callable[[], Any]) -> Any:
    """Raises NeedsRealCapture for a program that writes to anything, or whose sizes depend on values."""
    given, body, outputs = _recorded(program, device, stage, decompositions)
    state, paths = program.state, ModuleSource(program).paths if program.is_module else {}
    # role, name in the module, value
    lifted: dict[Entry, tuple[str, str, torch.Tensor]] = {}
    for name, entry in given.items():
        role = state[name].role if name in paths else ""
        value = torch.nn.Parameter(entry.value, requires_grad=False) if role == PARAMETER else entry.value
        lifted[entry] = role, paths.get(name, name), value
    for entry in (entry for entry in body if entry.op == "get_attr"):
        lifted[entry] = CONSTANT, f"lifted_tensor_{len(lifted)}", entry.value
    inputs, input_specs = {}, []
    for entry, (role, path, _) in sorted(lifted.items(), key=lambda item: (*ROLES, "").index(item[1][0])):
        inputs[name := f"{role[0]}_{path.replace('.', '_').lower()}" if role else path] = entry
        persistent = True if role == BUFFER else None
        input_specs.append(
            specs.InputSpec(_KINDS[role], specs.TensorArgument(name), path if role else None, persistent)
        )
    module = module_from(inputs, [entry for entry in body if entry not in lifted], outputs, Fakes())
    for node in (node for node in module.graph.nodes if node.op == "call_function"):
        node.meta |= {"stack_trace": "", "nn_module_stack": {"L__self__": ("", "Model")}}
    signature, call = _signature(input_specs, module.graph)
    state_dict = {path: value for role, path, value in lifted.values() if role in (PARAMETER, BUFFER)}
    constants = {path: value for role, path, value in lifted.values() if role == CONSTANT}
    examples = tuple(value for role, _, value in lifted.values() if not role), dict[str, Any]()
    return ExportedProgram(module, module.graph, signature, state_dict, {}, [call], examples, constants)  # type: ignore[arg-type]
