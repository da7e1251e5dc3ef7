"""constant-folding: make a constant in its final shape, instead of making it and then reshaping it.

    torch.full((1,), 2.0).expand(2, 3).unsqueeze(0)   ->   torch.full((1, 2, 3), 2.0)

A forward walk through the table finds every constant. A backward walk then turns each that is still needed into one
constructor, so an intermediate that could not be folded does not stop the ones after it. The idea is CINN's.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._mode_utils import no_dispatch

from magi_fuzz.passes import calls, metadata
from magi_fuzz.passes.base import GraphPass
from magi_fuzz.passes.builder import value_of
from magi_fuzz.passes.layouts import Layouts, refresh
from magi_fuzz.passes.mutations import Mutations, storage_of, written_by
from magi_fuzz.passes.python_numbers import REAL_DTYPES

# The ops that the table knows by another name. Tracing puts a `detach` after some constants.
_KINDS = {"expand": "broadcast", "broadcast_to": "broadcast", "detach": "reshape"}
# (the op, its producers): the constructor that it becomes
_FOLDS = {
    (op, (producer,)): "filled"
    for op in ("broadcast", "reshape", "squeeze", "unsqueeze")
    for producer in ("scalar", "filled")
}
_IMPLIED_FILLS = {
    form.format(name): fill for name, fill in (("zeros", 0), ("ones", 1)) for form in ("{}", "{}_like", "new_{}")
}
# constructor: (its kind, the position and the keyword of its value)
_GIVEN_FILLS = {
    "full": ("filled", 1, "fill_value"),
    "full_like": ("filled", 1, "fill_value"),
    "new_full": ("filled", 2, "fill_value"),
    "scalar_tensor": ("scalar", 0, "s"),
    "tensor": ("scalar", 0, "data"),
    "lift_fresh_copy": ("scalar", 0, "self"),
}


class ConstantFolding(GraphPass):
    """Folds broadcasts, reshapes, squeezes and unsqueezes of a constant into one `full`."""

    def would_rewrite(self, graph: Graph, outermost: Graph) -> bool:
        return bool(_plan(graph))

    def rewrite(self, graph: Graph, outermost: Graph) -> bool:
        changed = False
        # A fold makes tensors contiguous, which can let through one that was refused.
        while folds := _plan(graph):
            relaid = [node for node in folds if not metadata.is_contiguous(node)]
            for node, fill in folds.items():
                _fold(node, fill)
            refresh(graph, {user for node in relaid for user in node.users})
            changed = True
        return changed


@dataclass(frozen=True)
class _Constant:
    kind: str
    fill: float


# Guards


def _is_never_written(node: Node, mutations: Mutations) -> bool:
    """A write changes the fill value, and must be seen through every view."""
    return not mutations.is_written(node)


def _is_not_an_output(producer: Node) -> bool:
    return all(user.op != "output" for user in producer.users)


def _keeps_aliasing(node: Node, outputs_by_storage: Counter[int | None]) -> bool:
    """Two outputs that are views of one constant must go on sharing it."""
    return outputs_by_storage[storage_of(node)] < 2


def _keeps_strides(node: Node, users: list[Node], layouts: Layouts) -> bool:
    """`full` is contiguous, and a broadcast has zero strides. An elementwise result that was contiguous stays so."""

    def stays_contiguous(user: Node) -> bool:
        is_fresh = calls.is_elementwise(user) and not written_by(user) and storage_of(user) != storage_of(node)
        return is_fresh and metadata.is_contiguous(user)

    return metadata.is_contiguous(node) or all(stays_contiguous(user) or layouts.hides(user, node) for user in users)


def _has_static_shape(node: Node) -> bool:
    """The new constructor is given its sizes as literals."""
    return metadata.is_static(node)


def _is_literal(fill: object) -> bool:
    return isinstance(fill, int | float)


def _full_takes_exactly(fill: float, dtype: torch.dtype) -> bool:
    """Constructors disagree about a value that the dtype cannot hold: some wrap or overflow, and some raise."""
    if dtype == torch.bool:
        return True
    if not dtype.is_floating_point:
        return torch.iinfo(dtype).min <= fill <= torch.iinfo(dtype).max
    largest = min(torch.finfo(dtype).max, 2**53 if isinstance(fill, int) else math.inf)
    return abs(fill) <= largest or not math.isfinite(fill)


# Planning


def _single_value(data: object) -> object:
    """2.0 for `2.0`, `[[2.0]]`, and the constant that tracing makes of either."""
    while isinstance(data, list | tuple) and len(data) == 1:
        data = data[0]
    return data


def _lifted_value(constant: object) -> object:
    tensor = calls.attribute(constant) if isinstance(constant, Node) and constant.op == "get_attr" else None
    with no_dispatch():
        return tensor.item() if type(tensor) is torch.Tensor and tensor.numel() == 1 else None


def _constructed(node: Node, name: str) -> _Constant | None:
    if name in _IMPLIED_FILLS:
        return _Constant("filled", _IMPLIED_FILLS[name])
    kind, position, keyword = _GIVEN_FILLS[name]
    given = calls.argument_at(node, position, keyword)
    fill: Any = _lifted_value(given) if name == "lift_fresh_copy" else _single_value(given)
    return _Constant(kind, fill) if _is_literal(fill) and _full_takes_exactly(fill, value_of(node).dtype) else None


def _constants(graph: Graph) -> tuple[dict[Node, _Constant], list[Node]]:
    """Every constant, and those among them that the table derives from another."""
    constants: dict[Node, _Constant] = {}
    derived: list[Node] = []
    mutations = None
    for node in graph.nodes:
        name, producer, constant = calls.op_name(node), calls.subject(node), None
        is_constructor = name in _IMPLIED_FILLS or name in _GIVEN_FILLS
        value = metadata.recorded_tensor(node) if is_constructor or producer in constants else None
        if value is None or value.dtype not in REAL_DTYPES or value.requires_grad or node.kwargs.get("pin_memory"):
            continue
        if is_constructor:
            constant = _constructed(node, name)
        elif producer is not None and _is_not_an_output(producer):
            op = "reshape" if calls.is_reshape(node) else _KINDS.get(name, name)
            kind = _FOLDS.get((op, (constants[producer].kind,)))
            constant = _Constant(kind, constants[producer].fill) if kind else None
        mutations = mutations or Mutations(graph)
        if constant is not None and _is_never_written(node, mutations):
            constants[node] = constant
            derived += [] if is_constructor else [node]
    return constants, derived


def _plan(graph: Graph) -> dict[Node, float]:
    """The nodes that become constructors, with their fill values."""
    constants, derived = _constants(graph)
    if not derived:
        return {}
    layouts = Layouts(graph)
    outputs = Counter(storage_of(each) for output in graph.find_nodes(op="output") for each in output.all_input_nodes)
    folds: dict[Node, float] = {}
    gone: set[Node] = set()
    for node in reversed(derived):
        users = [user for user in node.users if user not in gone or calls.subject(user) is not node]
        if node.users and not users:
            gone.add(node)
        elif _has_static_shape(node) and _keeps_aliasing(node, outputs) and _keeps_strides(node, users, layouts):
            gone.add(node)
            folds[node] = constants[node].fill
    return folds


# Rewriting


def _fold(node: Node, fill: float) -> None:
    """Turns the node into `full`, and erases the constants that only it needed."""
    value, producer = value_of(node), calls.subject(node)
    node.target = torch.ops.aten.full.default if isinstance(node.target, OpOverload) else torch.full
    node.op = "call_function"
    node.args, node.kwargs = (list(value.shape), fill), {"dtype": value.dtype, "device": value.device}
    while producer is not None and not producer.users:
        name, erased = calls.op_name(producer), producer
        is_derived = name not in _IMPLIED_FILLS and name not in _GIVEN_FILLS
        producer = calls.subject(producer) if is_derived or name == "lift_fresh_copy" else None
        node.graph.erase_node(erased)
    if not metadata.is_contiguous(node):
        metadata.record(node, metadata.fresh_contiguous(value), node)
