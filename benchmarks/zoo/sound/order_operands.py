"""Puts the operands of commutative ops in definition order so that equal expressions look equal."""

import operator
import re

import torch

EFFECTS = re.compile(
    r"^_|_$|_\.|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)
COMMUTATIVE = (operator.add, operator.mul, torch.add, torch.mul, "add", "mul")


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _layout(node):
    tensor = _val(node)
    return str((tensor.shape, tensor.stride(), tensor.storage_offset()))


def _name(node):
    return getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""


def _has_effect(node):
    flagged = getattr(node.target, "__module__", "") == "torch.nn.functional" and any(a is True for a in node.args)
    opaque = node.op == "call_module" or isinstance(node.target, (torch._ops.OperatorBase, torch._ops.OpOverloadPacket))
    return bool(
        _name(node)
        and (
            EFFECTS.search(_name(node))
            or flagged
            or opaque
            or node.is_impure()
            or node.kwargs.get("inplace")
            or "out" in node.kwargs
        )
    )


def _swappable(node):
    if not _is(node, *COMMUTATIVE) or len(node.args) != 2 or node.kwargs:
        return False
    lhs, rhs = node.args
    if not all(isinstance(_val(arg), torch.Tensor) for arg in node.args):
        return False
    return _val(lhs).dtype == _val(rhs).dtype and _layout(lhs) == _layout(rhs)


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    position = {node: index for index, node in enumerate(graph.nodes)}
    changed = True
    while changed:
        changed = False
        for node in filter(_swappable, graph.nodes):
            lhs, rhs = node.args
            if position[lhs] > position[rhs]:
                node.args = (rhs, lhs)
                changed = True
