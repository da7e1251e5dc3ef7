"""An ExportedProgram from one run on real tensors. `run_decompositions` costs thirty times as much."""

from __future__ import annotations

import copy
import functools
import itertools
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
from magi_fuzz.stages.direct.fakes import Fakes
from magi_fuzz.stages.direct.recorder import Decomposing, Entry, aten, live, module_from
from magi_fuzz.stages.importing import NodeReader
from magi_fuzz.stages.stage import NeedsRealCapture, require_static

_KINDS = {
    PARAMETER: specs.InputKind.PARAMETER,
    BUFFER: specs.InputKind.BUFFER,
    CONSTANT: specs.InputKind.CONSTANT_TENSOR,
    "": specs.InputKind.USER_INPUT,
}


class ExportRecorder(Decomposing):
    keeps_dead_code = False

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        # Under a mode, torch detaches what a constructor has just made.
        if (
            op is aten.detach.default
            and self.entries[-1].value is args[0]
            and self.entries[-1].op == "call_function"
            and not self.entries[-1].operands
        ):
            return self.same_as(args[0], op(*args))
        # Indexing by a mask is the only sort whose size depends on values.
        is_index = op is aten.index.Tensor and all(each is None or each.dtype == torch.int64 for each in args[1])
        if _depends_on_values(op) and not is_index:
            raise NeedsRealCapture
        return super().__torch_dispatch__(op, types, args, kwargs)


@functools.cache
def _depends_on_values(op: Any) -> bool:
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(op.tags)


keeps_whole = functools.cache(_is_preservable_cia_op)


def _signature(inputs: list[specs.InputSpec], graph: torch.fx.Graph) -> tuple[Any, ModuleCallEntry]:
    returned = [specs.TensorArgument(node.name) for node in tree_leaves(graph.output_node().args)]
    outputs = [specs.OutputSpec(specs.OutputKind.USER_OUTPUT, each, None) for each in returned]
    given = tuple(spec.arg.name for spec in inputs if spec.target is None)
    call = ModuleCallSignature([], [], tree_structure((given, {})), tree_structure((0,) * len(outputs)), list(given))
    return specs.ExportGraphSignature(inputs, outputs), ModuleCallEntry("", call)


def _recorded(
    program: Program, device: str, recorder: ExportRecorder
) -> tuple[dict[str, Entry], list[Entry], list[Entry]]:
    """The inputs by name, the calls that matter, and the outputs."""
    require_static(program, layers=True)
    if any(step.is_layer and LAYERS[step.name].buffers and step.kwargs.get(TRAINING) for step in program.steps):
        raise NeedsRealCapture
    arguments = zip(program.parameters, materialise(program.calls[0], device), strict=True)
    inputs = {name: recorder.add("placeholder", None, (), {}, value.detach()) for name, value in arguments}
    with torch._C._AutoDispatchBelowAutograd(), recorder:
        results = interpreter.run(program.on(device), [entry.value for entry in inputs.values()])
    if not results or not all(isinstance(each, torch.Tensor) for each in results):
        raise NeedsRealCapture
    outputs = list(map(recorder.entry_of, results))
    effects = [each for each in recorder.entries if recorder.keeps_dead_code or each.target is aten._assert_async.msg]
    needed = live([*outputs, *effects])
    return inputs, [entry for entry in recorder.entries if entry in needed and entry.op != "placeholder"], outputs


def recorded_program(program: Program, recorder: ExportRecorder | None = None) -> Program | None:
    """The same program, with a step for each call. None if only a real capture can tell them.

    With no recorder it is as AOTAutograd, which keeps no composite op whole.
    """
    try:
        inputs, body, outputs = _recorded(program, "cpu", recorder or ExportRecorder({}))
        module = module_from(inputs, body, outputs, Fakes())
        reader = NodeReader(module, list(map(Ref, inputs)), (f"call{number}" for number in itertools.count()))
    except Exception as error:  # the recorder refuses some spellings that eager takes
        placement.require_usable(error)
        return None
    spelled = replace(program, steps=tuple(reader.steps), outputs=reader.outputs)
    return spelled if is_defined(spelled) else None


@functools.cache
def _empty_program() -> ExportedProgram:
    (graph := torch.fx.Graph()).output(())
    signature, call = _signature([], graph)
    return ExportedProgram(torch.nn.Module(), graph, signature, {}, {}, [call])


def recorded_export(program: Program, device: str, recorder: ExportRecorder) -> Any:
    """Raises NeedsRealCapture for a program that writes to anything, or whose sizes depend on values."""
    given, body, outputs = _recorded(program, device, recorder)
    state, paths = program.state, ModuleSource(program).paths if program.is_module else {}
    # role, name in the module, value
    lifted: dict[Entry, tuple[str, str, torch.Tensor]] = {}
    for name, entry in given.items():
        role = state[name].role if name in paths else ""
        value = torch.nn.Parameter(entry.value, requires_grad=False) if role == PARAMETER else entry.value
        lifted[entry] = role, paths.get(name, name), value
    for entry in (entry for entry in body if entry.op == "get_attr"):
        role, path = (BUFFER, "_lifted_tensor_constant") if entry.target else (CONSTANT, "lifted_tensor_")
        lifted[entry] = role, f"{path}{sum(name.startswith(path) for _, name, _ in lifted.values())}", entry.value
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
    # Its constructor would write the module's code and verify the graph, which takes longer than all the rest.
    exported = copy.copy(_empty_program())
    parts = {"graph_module": module, "graph_signature": signature, "state_dict": state_dict, "range_constraints": {}}
    parts |= {"module_call_graph": [call], "example_inputs": examples, "constants": constants}
    vars(exported).update({f"_{name}": part for name, part in parts.items()})
    return exported
