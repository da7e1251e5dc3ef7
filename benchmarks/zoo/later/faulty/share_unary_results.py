"""Computes a unary function once when it is applied to the same value several times."""

import operator
import re

import torch
from torch._prims_common import make_contiguous_strides_for

NAMES = ("exp", "sin", "cos", "tanh", "sigmoid", "relu", "abs", "neg")
UNARY = {**{name: name for name in NAMES}, **{getattr(torch, name): name for name in NAMES}}
COPIES = ("clone", "contiguous", "detach", torch.clone, torch.detach)
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, torch.add, torch.sub, torch.mul, torch.div)
CONSUMERS = (*ARITHMETIC, *UNARY, "add", "sub", "mul", "div", "sum", "mean", torch.sum, torch.mean)
EFFECTS = re.compile(
    r"^_|_$|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.op.startswith("call") and arg.target in targets


def _plain(arg, arity, *targets):
    return _is(arg, *targets) and len(arg.args) == arity and not arg.kwargs


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and t.layout == torch.strided
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _has_effect(node):
    if not node.op.startswith("call"):
        return False
    name = getattr(node.target, "__name__", str(node.target))
    flagged = getattr(node.target, "__module__", "") == "torch.nn.functional" and any(a is True for a in node.args)
    opaque = node.op == "call_module" or isinstance(node.target, (torch._ops.OperatorBase, torch._ops.OpOverloadPacket))
    return bool(EFFECTS.search(name) or flagged or opaque or node.kwargs.get("inplace") or "out" in node.kwargs)


def _origin(node):
    while _plain(node, 1, *COPIES) and _dense(node, node.args[0]):
        node = node.args[0]
    return node


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    seen = {}
    for node in graph.nodes:
        if not _plain(node, 1, *UNARY) or not _dense(node, node.args[0]):
            continue
        first = seen.setdefault((UNARY[node.target], _origin(node.args[0])), node)
        if first is not node and all(_is(user, *CONSUMERS) for user in node.users):
            node.replace_all_uses_with(first)
            _erase(node)
