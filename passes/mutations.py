"""Which memory a graph writes to, and in what order. Sharing is read from the fake tensors' storages."""

import inspect
import operator
from bisect import bisect_right
from collections.abc import Hashable
from functools import cache
from types import FunctionType

import torch
from torch._ops import OperatorBase, OpOverload
from torch.fx import Graph, Node
from torch.fx.node import Argument, Target, map_arg

from magi_fuzz.passes import calls
from magi_fuzz.passes.metadata import is_dynamo_node, recorded_tensor, recorded_value

_IN_PLACE_OPERATORS = calls.names(
    "setitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift"
)
# These update running statistics or renormalise weights, and neither their names nor their schemas say so.
_UNDECLARED_WRITERS = ("batch_norm", "instance_norm", "embedding", "fake_quant")
# These change a tensor's shape, strides or autograd state in place.
_RESTRUCTURING_OPS = calls.names(
    "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_ set_ detach_ requires_grad_"
)
_MODE_SWITCHES = frozenset({"_set_grad_enabled", "_enter_inference_mode", "_enter_autocast"})
_INPUTS = "inputs"


class Mutations:
    """The writes of one graph, found in a single walk. Where it cannot tell, it assumes a write.

    Inputs are not told apart: Dynamo has no guard that stops a later call from passing two views of one storage.
    """

    def __init__(self, graph: Graph) -> None:
        self.position = {node: position for position, node in enumerate(graph.nodes)}
        self._inputs = {storage_of(node) for node in graph.nodes if node.op in ("placeholder", "get_attr")}
        # By memory, where None stands for any.
        self._last_write: dict[Hashable, int] = {}
        self._restructures: dict[Hashable, list[int]] = {}
        # Whether the graph turns gradients or autocast on or off, so that a call's meaning depends on its place.
        self.switches_modes = False
        for node, position in self.position.items():
            self.switches_modes |= node.op == "call_function" and _name(node.target) in _MODE_SWITCHES
            for written in written_by(node):
                self._last_write[self._memory(written)] = position
                # Dynamo refuses an `out=` that would be resized, but other tracers do not look.
                may_resize = "out" in node.kwargs and not is_dynamo_node(node)
                if _name(node.target) in _RESTRUCTURING_OPS or may_resize or _is_user_function(node):
                    self._restructures.setdefault(storage_of(written), []).append(position)

    def _memory(self, node: Node) -> Hashable:
        storage = storage_of(node)
        return _INPUTS if storage is not None and storage in self._inputs else storage

    def _last_write_to(self, memory: Hashable) -> int:
        return max(self._last_write.get(memory, -1), self._last_write.get(None, -1))

    @property
    def writes_an_input(self) -> bool:
        return self._last_write_to(_INPUTS) >= 0

    def writes_an_input_after(self, node: Node) -> bool:
        return self._last_write_to(_INPUTS) > self.position[node]

    def is_written(self, tensor: Node) -> bool:
        return self._last_write_to(self._memory(tensor)) >= 0

    def is_written_after(self, tensor: Node, node: Node) -> bool:
        return self._last_write_to(self._memory(tensor)) > self.position[node]

    def is_restructured(self, node: Node) -> bool:
        """Whether an op such as `unsqueeze_` may reach the node's tensor. Dynamo records only its final state."""
        return storage_of(node) in self._restructures

    def is_restructured_between(self, tensor: Node, last: Node) -> bool:
        """Whether such an op may reach the tensor after it is made and before `last`."""
        start, end = self.position[tensor], self.position[last]
        lists = (self._restructures.get(storage, []) for storage in (storage_of(tensor), None))
        return any(bisect_right(positions, start) < bisect_right(positions, end) for positions in lists)


def storage_of(node: Node) -> int | None:
    """A key shared by the nodes that share memory, or None if the node is not known to be an ordinary tensor."""
    tensor = recorded_tensor(node)
    return None if tensor is None else tensor.untyped_storage()._cdata


def written_by(node: Node) -> list[Node]:
    """The arguments that the node may change."""
    if node.op in ("placeholder", "get_attr", "output"):
        return []
    arguments: list[Node] = []
    map_arg(_written_arguments(node), arguments.append)
    return [argument for argument in arguments if not isinstance(recorded_value(argument), torch.types.py_sym_types)]


def _written_arguments(node: Node) -> Argument:
    name = _name(node.target)
    if any(writer in name for writer in _UNDECLARED_WRITERS):
        return node.all_input_nodes
    if isinstance(node.target, OpOverload):
        return [calls.argument_at(node, index, keyword) for index, keyword in _written_parameters(node.target)]
    if blocks := calls.blocks_of(node):
        return node.all_input_nodes if any(Mutations(block.graph).writes_an_input for block in blocks) else None
    # Modules, higher-order ops and user functions do not follow torch's naming of in-place ops.
    if not calls.op_name(node):
        return node.all_input_nodes
    if node.op == "call_module":
        return node.all_input_nodes if calls.op_name(node).endswith("_") else None
    is_operator = name.removeprefix("__").removesuffix("__") in _IN_PLACE_OPERATORS
    if is_operator or _has_in_place_suffix(node.target) or _has_in_place_flag(node):
        return node.args[0] if node.args else node.all_input_nodes
    return node.kwargs.get("out")


def _name(target: Target) -> str:
    return target if isinstance(target, str) else getattr(target, "__name__", "").partition(".")[0]


@cache
def _written_parameters(op: OpOverload) -> list[tuple[int, str]]:
    parameters = enumerate(op._schema.arguments)
    return [(index, each.name) for index, each in parameters if each.alias_info and each.alias_info.is_write]


def _is_user_function(node: Node) -> bool:
    return node.op == "call_function" and not isinstance(node.target, OperatorBase) and not calls.op_name(node)


def _has_in_place_suffix(target: Target) -> bool:
    name = _name(target)
    return name.endswith("_") and not name.endswith("__") and target not in (operator.and_, operator.or_)


def _has_in_place_flag(node: Node) -> bool:
    index = _in_place_flag_index(node.target) if isinstance(node.target, FunctionType) else None
    return bool(node.kwargs.get("inplace") if index is None else calls.argument_at(node, index, "inplace"))


@cache
def _in_place_flag_index(function: FunctionType) -> int | None:
    parameters = list(inspect.signature(function).parameters)
    return parameters.index("inplace") if "inplace" in parameters else None
