"""Fuses softmax(q @ k.T * scale + bias) @ v into scaled_dot_product_attention."""

import operator
import re

import torch
from torch._prims_common import make_contiguous_strides_for

MATMUL = (operator.matmul, torch.matmul, "matmul", torch.bmm, "bmm")
SOFTMAX = (torch.softmax, torch.nn.functional.softmax, "softmax")
ADD = (operator.add, torch.add, "add")
MUL = (operator.mul, torch.mul, "mul")
DIV = (operator.truediv, torch.div, "div")
EFFECTS = re.compile(
    r"^_|_$|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.op.startswith("call") and arg.target in targets


def _plain(arg, arity, *targets):
    return _is(arg, *targets) and len(arg.args) == arity and not arg.kwargs


def _arg(node, index, name, default=None):
    return node.args[index] if len(node.args) > index else node.kwargs.get(name, default)


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and t.layout == torch.strided
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


def _same_float(*nodes):
    return {_val(node).dtype for node in nodes} in ({torch.float32}, {torch.float64})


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


def _scores(node):
    scale, chain = 1.0, []
    if _plain(node, 2, *MUL, *DIV):
        factor = node.args[1]
        if type(factor) not in (int, float) or not 1e-3 <= factor <= 1e3:
            return None
        scale = float(factor) if _is(node, *MUL) else 1 / factor
        chain, node = [node], node.args[0]
    if not _plain(node, 2, *MATMUL) or not _plain(node.args[1], 3, torch.transpose, "transpose"):
        return None
    q, transposed = node.args
    k, *dims = transposed.args
    if not _dense(q, k) or _val(k).dim() < 2 or not all(type(dim) is int for dim in dims):
        return None
    rank = _val(k).dim()
    if {dim % rank for dim in dims} != {rank - 2, rank - 1}:
        return None
    return q, k, scale, [*chain, node, transposed]


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    for node in graph.nodes:
        if not _plain(node, 2, *MATMUL):
            continue
        weights, v = node.args
        if not _is(weights, *SOFTMAX) or not 1 <= len(weights.args) <= 2 or set(weights.kwargs) - {"dim"}:
            continue
        biased = weights.args[0]
        if not _plain(biased, 2, *ADD) or not _dense(weights, v, node):
            continue
        if _arg(weights, 1, "dim") not in (-1, _val(weights).dim() - 1):
            continue
        for scores, bias in (biased.args, biased.args[::-1]):
            match = _scores(scores)
            if match is None or not _dense(bias) or _val(bias).dim() < 2:
                continue
            q, k, scale, chain = match
            if not _same_float(q, k, v, bias, node) or any(len(n.users) > 1 for n in (weights, biased, *chain[:-1])):
                continue
            if (
                len({(_val(t).dim(), _val(t).shape[:-2]) for t in (q, k, v)}) > 1
                or _val(k).shape[-2] != _val(v).shape[-2]
            ):
                continue
            node.op, node.target = "call_function", torch.nn.functional.scaled_dot_product_attention
            node.args, node.kwargs = (q, k, v), {"attn_mask": bias, "scale": scale}
            _erase(weights, biased, *chain)
            break
