"""Rewrites a + (-b) as a - b."""

import operator
import re

import torch
from torch._prims_common import make_contiguous_strides_for

EFFECTS = re.compile(
    r"^_|_$|_\.|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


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


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    for node in graph.nodes:
        if not _is(node, operator.add, torch.add, "add") or len(node.args) != 2 or node.kwargs:
            continue
        for other, negated in (node.args, node.args[::-1]):
            if not _is(negated, operator.neg, torch.neg, "neg") or negated.kwargs or not _dense(negated):
                continue
            if not isinstance(other, torch.fx.Node):
                continue
            source = negated.args[0]
            other_dtype = getattr(other.meta.get("example_value"), "dtype", None)
            if other_dtype != _val(source).dtype or other_dtype.is_complex or not _dense(other, source, node):
                continue
            node.op, node.target, node.args = "call_function", operator.sub, (other, source)
            if not negated.users:
                graph.erase_node(negated)
            break
