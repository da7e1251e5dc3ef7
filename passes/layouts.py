"""Which tensors have strides and an identity that nothing can observe."""

from typing import Any, cast

import torch
from torch.fx import Graph, Node, map_arg

from magi_fuzz.passes import calls, metadata
from magi_fuzz.passes.builder import value_of
from magi_fuzz.passes.mutations import storage_of, written_by

# Their result has the same values, strides and fresh storage however their operands are laid out.
_BLIND = calls.SIZE_QUERIES | calls.names(
    """mm bmm addmm baddbmm mv dot matmul linear sum mean prod any all cumsum softmax _softmax log_softmax _log_softmax
    layer_norm native_layer_norm item _local_scalar_dense numel sym_numel"""
)
# They accept any layout and give the same values, but the result's strides or storage follow the operand's.
_FOLLOWING = calls.names(
    """reshape flatten contiguous clone t transpose permute movedim squeeze unsqueeze expand broadcast_to select slice
    narrow detach conv1d conv2d conv3d convolution max_pool2d avg_pool2d adaptive_avg_pool2d"""
)


class Layouts:
    """Found in one backward walk. An output, a write, a `view` and any call that is not listed all observe."""

    def __init__(self, graph: Graph) -> None:
        self._hidden: set[Node] = set()
        for node in reversed(graph.nodes):
            if metadata.recorded_tensor(node) is not None and all(self.hides(user, node) for user in node.users):
                self._hidden.add(node)

    def is_observed(self, node: Node) -> bool:
        return node not in self._hidden

    def hides(self, user: Node, operand: Node) -> bool:
        """Whether nothing could tell, through `user`, if `operand` had other strides or another storage."""
        name = calls.op_name(user)
        if written := written_by(user):
            return name == "copy_" and operand not in written
        if name in _BLIND or (name == "clone" and user.kwargs.get("memory_format") == torch.contiguous_format):
            return True
        return _follows(user) and user in self._hidden


def _follows(node: Node) -> bool:
    # Working out the new strides of a symbolic shape could add a guard.
    is_listed = calls.op_name(node) in _FOLLOWING or calls.is_elementwise(node)
    return is_listed and metadata.is_static(node) and not written_by(node)


def refresh(graph: Graph, stale: set[Node]) -> None:
    """Bring strides and storages up to date, from the nodes that have been given an operand with another layout."""
    stale = set(stale)
    for node in graph.nodes if stale else ():
        if node not in stale or not _follows(node):
            continue
        old = value_of(node)
        operands: Any = map_arg((node.args, node.kwargs), lambda each: cast(Any, metadata.recorded_value(each)))
        args, kwargs = operands
        function: Any = calls.attribute(node) if node.op == "call_module" else node.target
        if node.op == "call_method":
            function, args = getattr(args[0], function), args[1:]
        with old.fake_mode:
            new = function(*args, **kwargs).to(old.dtype)  # under autocast it depends on the node's place
        metadata.record(node, new, node)
        is_fresh = all(storage_of(operand) != storage_of(node) for operand in node.all_input_nodes)
        if is_fresh and new.stride() == old.stride():
            metadata.record(node, old, node)  # its views and in-place users still share the old value's storage
        else:
            stale.update(node.users)
