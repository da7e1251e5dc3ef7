"""reshape-remove: delete the reshapes and layout conversions that nothing observes.

    x.view(x.shape)                     ->  x
    x.view(6).view(3, 2)                ->  x.view(3, 2)
    x.view(6).relu().view(x.shape)      ->  x.relu()
    x.t().contiguous() @ w              ->  x.t() @ w

The idea is that of the CANN graph engine.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.fx import Graph, Node
from torch.utils._mode_utils import no_dispatch

from magi_fuzz.passes import calls, metadata
from magi_fuzz.passes.base import GraphPass
from magi_fuzz.passes.builder import value_of
from magi_fuzz.passes.layouts import Layouts, refresh
from magi_fuzz.passes.mutations import Mutations, storage_of, written_by

_READ_THE_SHAPE = calls.SIZE_QUERIES | calls.names("gather index take_along_dim")


class ReshapeRemove(GraphPass):
    """Removes same-shape reshapes, all but the last of a chain, cancelling pairs and unseen layout conversions."""

    def would_rewrite(self, graph: Graph, outermost: Graph) -> bool:
        return any(_Planner(graph, outermost).reshapes()) or any(_Planner(graph, outermost).conversions())

    def rewrite(self, graph: Graph, outermost: Graph) -> bool:
        rounds = 0
        # Each sort of removal can make way for the other.
        while _remove_reshapes(graph, outermost) | _remove_conversions(graph, outermost):
            rounds += 1
        return rounds > 0


@dataclass(frozen=True)
class _Skip:
    """`last` reshapes the source of the reshape before it."""

    last: Node


@dataclass(frozen=True)
class _Drop:
    """The users of `node` get its source. `between` are the elementwise ops, last first, of a pair that it closes."""

    node: Node
    between: tuple[Node, ...] = ()


# Guards


def _is_a_view(reshape: Node) -> bool:
    """A reshape that had to copy is a snapshot with strides of its own, and the next one could not stand in for it."""
    return storage_of(reshape) == storage_of(_source(reshape))


def _keeps_its_strides(first: Node, last: Node) -> bool:
    """The stride of a dimension of size 1 depends on the route, and decides the layout of a later elementwise op."""
    source, shape = metadata.layout_of(value_of(_source(first))), value_of(last).shape
    with no_dispatch():
        return source.reshape(shape).stride() == source.reshape(value_of(first).shape).reshape(shape).stride()


def _is_never_restructured(node: Node, mutations: Mutations) -> bool:
    """`unsqueeze_` on a view leaves its base alone, and Dynamo records only the shape that a tensor ends with."""
    return not mutations.is_restructured(node) and not mutations.is_restructured(_source(node))


def _has_one_user(node: Node) -> bool:
    """An op between a pair changes shape, which any other user would see."""
    return len(node.users) == 1


def _starts_contiguous(opening: Node) -> bool:
    """An elementwise op lays out its result like its operand, and the pair's result was contiguous."""
    return metadata.is_contiguous(_source(opening))


def _is_broadcast_alike(operand: Node, ranks: tuple[int, int]) -> bool:
    """Only a number fits both shapes. So does a 0-d tensor, unless it meets another, where promotion differs."""
    value = metadata.recorded_value(operand)
    if isinstance(value, torch.Tensor):
        return value.dim() == 0 and 0 not in ranks
    return isinstance(value, torch.types.py_sym_types)


def _layout_is_unseen(copy: Node, layouts: Layouts) -> bool:
    return not layouts.is_observed(copy)


def _source_keeps_its_values(copy: Node, mutations: Mutations) -> bool:
    """The copy is a snapshot."""
    return not mutations.is_written_after(_source(copy), copy)


def _is_not_saved_from_the_caller(is_visible: bool, needs_gradients: bool) -> bool:
    """Autograd would hold memory that the caller is free to change before the backward pass."""
    return not (is_visible and needs_gradients)


def _has_static_shape(reshape: Node) -> bool:
    """Comparing symbolic sizes would add guards, and raises where they depend on data."""
    return metadata.is_static(reshape) and metadata.is_static(_source(reshape))


def _no_user_reads_the_shape(reshape: Node) -> bool:
    def reads(user: Node) -> bool:
        by_tensors = calls.op_name(user) == "getitem" and any(map(metadata.is_tensor, user.all_input_nodes[1:]))
        return by_tensors or calls.op_name(user) in _READ_THE_SHAPE

    return not any(map(reads, reshape.users))


def _modules_allow_reshapes(graph: Graph, outermost: Graph) -> bool:
    if _flag(graph, "dynamic") or _flag(outermost, "dynamic"):
        return False
    is_single_op = _flag(graph, "single_op") or _flag(outermost, "single_op")
    return not (is_single_op and any(map(_has_unknown_shape, graph.nodes)))


# Planning


def _source(node: Node) -> Node:
    source = calls.subject(node)
    assert source is not None
    return source


def _flag(graph: Graph, name: str) -> bool:
    return graph.owning_module is not None and bool(graph.owning_module.meta.get(name))


def _has_unknown_shape(node: Node) -> bool:
    value = metadata.recorded_value(node)
    if isinstance(value, torch.Tensor):
        return not metadata.is_static(node)
    return value is None and bool(node.users) and node.op != "get_attr"


def _is_on_tensors(node: Node) -> bool:
    return metadata.is_tensor(node) and metadata.is_tensor(calls.subject(node))


def _is_conversion(node: Node) -> bool:
    name = calls.op_name(node)
    converts = name == "contiguous" or (name in ("clone", "to", "_to_copy") and node.kwargs.get("memory_format"))
    if not converts or not _is_on_tensors(node) or len(node.all_input_nodes) != 1:
        return False
    result, source = value_of(node), value_of(_source(node))
    return (result.dtype, result.device) == (source.dtype, source.device) and not node.kwargs.get("pin_memory")


class _Planner:
    """The graph may be edited between one answer and the next: no removal adds a write or shares more memory."""

    def __init__(self, graph: Graph, outermost: Graph) -> None:
        self._graph, self._outermost = graph, outermost
        self._chained: dict[Node, bool] = {}

    @cached_property
    def _mutations(self) -> Mutations:
        return Mutations(self._graph)

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self._graph)

    @cached_property
    def _visible(self) -> Counter[int | None]:
        """How many inputs and outputs use each storage."""
        outputs = [each for output in self._graph.find_nodes(op="output") for each in output.all_input_nodes]
        inputs = [node for node in self._graph.nodes if node.op in ("placeholder", "get_attr")]
        return Counter(map(storage_of, (*inputs, *outputs)))

    @cached_property
    def _needs_gradients(self) -> bool:
        return any(value_of(node).requires_grad for node in filter(metadata.is_tensor, self._graph.nodes))

    def reshapes(self) -> Iterator[_Skip | _Drop]:
        if not _modules_allow_reshapes(self._graph, self._outermost):
            return
        for node in filter(self._is_plain_reshape, self._graph.nodes):
            first = _source(node)
            is_chained = self._is_plain_reshape(first) and _is_a_view(first) and self._is_in_chain(first)
            if is_chained and _keeps_its_strides(first, node):
                yield _Skip(node)
            if drop := self._may_go(node) and self._drop(node):
                yield drop

    def conversions(self) -> Iterator[_Drop]:
        for node in filter(_is_conversion, self._graph.nodes):
            if self._mutations.switches_modes:
                return
            # It found nothing to do, and returned the very tensor that it was given.
            if storage_of(node) == storage_of(_source(node)) or (
                _layout_is_unseen(node, self._layouts)
                and _source_keeps_its_values(node, self._mutations)
                and _is_not_saved_from_the_caller(storage_of(_source(node)) in self._visible, self._needs_gradients)
            ):
                yield _Drop(node)

    def _is_plain_reshape(self, node: Node) -> bool:
        if not calls.is_reshape(node) or not _is_on_tensors(node) or self._mutations.switches_modes:
            return False
        return _has_static_shape(node) and _is_never_restructured(node, self._mutations)

    def _is_in_chain(self, first: Node) -> bool:
        if first not in self._chained:
            self._chained[first] = all(self._is_plain_reshape(user) and _source(user) is first for user in first.users)
        return self._chained[first]

    def _may_go(self, reshape: Node) -> bool:
        if not _no_user_reads_the_shape(reshape):
            return False
        if all(user.op != "output" for user in reshape.users):
            return True
        if self._graph is not self._outermost:
            return _flag(self._graph, "inlined")
        # The caller would get its own input back, or one object twice.
        return self._visible[storage_of(reshape)] < 2

    def _drop(self, reshape: Node) -> _Drop | None:
        result, source = value_of(reshape), value_of(_source(reshape))
        if (result.shape, result.stride()) == (source.shape, source.stride()):
            return _Drop(reshape)
        between, waiting = [], [_source(reshape)]
        while waiting:
            node = waiting.pop()
            if not (self._is_fresh_elementwise(node) and _has_one_user(node)):
                return None
            between.append(node)
            for operand in node.all_input_nodes:
                if self._opens(operand, reshape):
                    continue
                if metadata.is_static(operand) and value_of(operand).shape == source.shape:
                    waiting.append(operand)
                elif not _is_broadcast_alike(operand, (result.dim(), source.dim())):
                    return None
        return _Drop(reshape, tuple(between))

    def _is_fresh_elementwise(self, node: Node) -> bool:
        if not calls.is_elementwise(node) or written_by(node) or not metadata.is_tensor(node):
            return False
        storages = set(map(storage_of, node.all_input_nodes)) - {None}
        return bool(storages) and storage_of(node) not in storages

    def _opens(self, node: Node, closing: Node) -> bool:
        if not self._is_plain_reshape(node):
            return False
        shapes = value_of(_source(node)).shape, value_of(node).shape
        return shapes == (value_of(closing).shape, value_of(_source(closing)).shape) and _starts_contiguous(node)


# Rewriting


def _erase_if_unused(node: Node) -> None:
    """Erases a reshape, and the constant that gave its target shape unless something else needs it or its place."""
    if node.users:
        return
    waiting = [node]
    while waiting:
        unused = waiting.pop()
        operands = unused.all_input_nodes
        unused.graph.erase_node(unused)
        waiting += [operand for operand in operands if not operand.users and _only_gives_a_shape(operand)]


def _only_gives_a_shape(node: Node) -> bool:
    if metadata.is_tensor(node) or node.op == "placeholder" or node.is_impure():
        return False
    return node.op == "get_attr" or calls.op_name(node) in calls.SIZE_QUERIES | {"getitem"}


def _skip(last: Node) -> None:
    first = _source(last)
    if calls.op_name(last) == "flatten":  # its arguments count the dimensions that it is given
        last.op, last.target = "call_method", "reshape"
        last.args, last.kwargs = (first, list(value_of(last).shape)), {}
    last.replace_input_with(first, _source(first))
    _erase_if_unused(first)


def _drop(drop: _Drop) -> None:
    closing, inside = value_of(drop.node), set(drop.between)
    for node in drop.between:
        for operand in node.all_input_nodes:
            value = metadata.recorded_tensor(operand)
            if operand not in inside and value is not None and value.shape == value_of(node).shape:
                node.replace_input_with(operand, _source(operand))
                _erase_if_unused(operand)
    for node in drop.between:
        old = value_of(node)
        metadata.record(node, metadata.detached_view(old, closing.shape, closing.stride(), old.requires_grad), node)
    drop.node.replace_all_uses_with(_source(drop.node))
    _erase_if_unused(drop.node)


def _remove_reshapes(graph: Graph, outermost: Graph) -> bool:
    changed = False
    for edit in _Planner(graph, outermost).reshapes():
        if isinstance(edit, _Skip):
            _skip(edit.last)
        else:
            _drop(edit)
        changed = True
    return changed


def _remove_conversions(graph: Graph, outermost: Graph) -> bool:
    drops = list(_Planner(graph, outermost).conversions())
    stale: set[Node] = set()
    for drop in drops:
        source = _source(drop.node)
        if storage_of(drop.node) != storage_of(source) or drop.node in stale:
            stale.update(drop.node.users)
        drop.node.replace_all_uses_with(source)
        graph.erase_node(drop.node)
    refresh(graph, stale)
    return bool(drops)
