"""Removes contiguous() calls that nothing needs."""

import re

import torch
from torch._prims_common import make_contiguous_strides_for

EFFECTS = re.compile(
    r"^_|_$|_\.|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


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


def _redundant(node):
    return _dense(node.args[0])


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    for node in graph.nodes:
        if node.op != "call_method" or node.target != "contiguous" or len(node.args) != 1 or node.kwargs:
            continue
        if _redundant(node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
