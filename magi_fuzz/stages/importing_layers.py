"""A user's module as a Program that keeps its layers, which Dynamo would open up."""

from __future__ import annotations

import copy
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from magi_fuzz.program import placement
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.form import check_form
from magi_fuzz.program.inputs import CONSTANT, TensorInput
from magi_fuzz.program.modules.layers import LAYERS, NAME, TRAINING, collapsed
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.program.tensors import as_inputs, duplicate
from magi_fuzz.stages.importing import NodeReader, NotImportable, attribute_path, import_with_dynamo, roles_in

_IMPLIED = ("device", "dtype", "kdim", "vdim")


class _Tracer(torch.fx.Tracer):
    proxy_buffer_attributes = True


class _Values(torch.fx.Interpreter):
    def run_node(self, n: Node) -> Any:
        n.meta["example_value"] = value = super().run_node(n)
        return value


def _settings(layer: torch.nn.Module, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """The arguments of its constructor that have no default or another value, and that its tensors do not give."""
    row, found = LAYERS[type(layer).__name__], {}
    switches = {key for key, _ in row.switches.values()}
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        value = getattr(layer, name, parameter.default)
        value = (
            collapsed(value) if isinstance(value, tuple) and len(value) > 1 and name != "normalized_shape" else value
        )
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        if name not in (*switches, *row.slots, *_IMPLIED) and value not in (parameter.empty, parameter.default):
            found[name] = value
    derived = {key for key in found if _follows_from(row.sizes, shapes, found, key)}
    return {key: value for key, value in found.items() if key not in derived}


def _follows_from(sizes: Any, shapes: Any, settings: dict[str, Any], key: str) -> bool:
    try:
        return key in sizes(shapes, {name: value for name, value in settings.items() if name != key})
    except KeyError:
        return False


class _LayerReader(NodeReader):
    def __init__(self, module: GraphModule, given: Sequence[Ref], roles: dict[int, tuple[str, str]]) -> None:
        self._roles = roles
        self._names_by_id: dict[int, str] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.state: dict[str, TensorInput] = {}
        reads = module.graph.find_nodes(op="get_attr")
        attributes = {node: self._held(operator.attrgetter(node.target)(module)) for node in reads}
        super().__init__(module, given, (f"v{number}" for number in itertools.count()), attributes)

    def _held(self, tensor: torch.Tensor) -> Ref:
        if id(tensor) not in self._names_by_id:
            name = self._names_by_id[id(tensor)] = f"s{len(self.state)}"
            self.tensors[name] = tensor
            role, attribute = self._roles.get(id(tensor), (CONSTANT, ""))
            spec: Any = as_inputs({name: tensor.detach().clone(memory_format=torch.contiguous_format)})[name]
            self.state[name] = replace(
                spec, requires_grad=tensor.requires_grad, role=role, attribute=attribute_path(attribute)
            )
        return Ref(self._names_by_id[id(tensor)])

    def _call(self, node: Node) -> Step:
        if node.op != "call_module":
            return super()._call(node)
        kind = type(layer := self._module.get_submodule(str(node.target))).__name__
        if kind not in LAYERS or type(layer) is not getattr(torch.nn, kind) or node.kwargs:
            raise NotImportable(f"it calls the layer {kind}")
        tensors = {slot: operator.attrgetter(slot.replace("__", "."))(layer) for slot in LAYERS[kind].slots}
        tensors = {slot: each for slot, each in tensors.items() if each is not None}
        keywords: dict[str, Any] = {slot: self._held(each) for slot, each in tensors.items()}
        keywords |= _settings(layer, {slot: tuple(each.shape) for slot, each in tensors.items()})
        keywords |= {TRAINING: True} if layer.training and LAYERS[kind].has_modes else {}
        return Step(f"nn.{kind}", self._argument(node.args), keywords | {NAME: attribute_path(str(node.target))})


def _effects(model: Any, arguments: Sequence[Any]) -> list[Any]:
    """All that a call leaves behind. A layer's count of batches is no part of a Program."""
    outputs = tree_leaves(model(*(given := duplicate(arguments))))
    buffers = {name: each for name, each in model.named_buffers() if not name.endswith("num_batches_tracked")}
    return [outputs, given, buffers]


def _with_layers(original: torch.nn.Module, calls: Sequence[Sequence[Any]], dynamic: bool) -> Program:
    model = copy.deepcopy(original)
    roles, traced = roles_in(model), GraphModule(model, _Tracer().trace(model))
    twin = copy.deepcopy(traced)
    _Values(twin).run(*duplicate(calls[-1]))
    for node, run in zip(traced.graph.nodes, twin.graph.nodes, strict=True):
        node.meta = run.meta
    output = traced.graph.output_node()
    output.args = (tuple(tree_leaves(output.args[0])),)
    names = [f"x{position}" for position in range(len(calls[-1]))]
    reader = _LayerReader(traced, list(map(Ref, names)), roles)
    inputs = tuple({**as_inputs(dict(zip(names, call, strict=True))), **reader.state} for call in calls)
    program = Program(inputs, tuple(reader.steps), reader.outputs, dynamic)
    check_form(program)
    check_defined(program)
    # Tracing does not always keep a module's meaning.
    rebuilt: Any = program.module_maker()(reader.tensors)
    expected, actual = _effects(copy.deepcopy(original), calls[-1]), _effects(rebuilt, calls[-1])
    expected[2] = {name: expected[2].get(name) for name in actual[2]}
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    return program


def import_calls(
    function: Callable[..., Any],
    calls: Sequence[Sequence[Any]],
    dynamic: bool,
    layers: bool = True,
    as_seed: bool = False,
    may_draw: bool = False,
) -> Program:
    """With `layers`, a module keeps them where it can. A seed may have graph breaks. Raises NotImportable."""
    if layers and isinstance(function, torch.nn.Module):
        try:
            return _with_layers(function, calls, dynamic)
        except Exception as error:
            placement.require_usable(error)
    try:
        return import_with_dynamo(function, calls, dynamic, may_draw=may_draw)
    except NotImportable:
        if not as_seed:
            raise
    return import_with_dynamo(function, calls[-1:], dynamic=False, in_pieces=True)
