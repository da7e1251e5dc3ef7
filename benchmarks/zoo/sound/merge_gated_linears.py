"""Merges the bias-free gate and up projections of act(linear(x)) * linear(x) into one wider linear."""

import operator
import re

import torch
import torch.nn.functional as F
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


def _floats(*nodes):
    return {_val(node).dtype for node in nodes} in ({torch.float32}, {torch.float64})


def _emit(anchor, target, *args, **kwargs):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args, kwargs)
    new.meta["example_value"] = target(*torch.fx.map_arg(args, _val), **kwargs)
    return new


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


def _sole(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets and len(arg.users) == 1 and len(arg.args) > 0


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    for node in graph.nodes:
        if node.target is not operator.mul or not _sole(node.args[0], F.silu, F.relu, torch.relu, torch.sigmoid):
            continue
        act, gate, up = node.args[0], node.args[0].args[0], node.args[1]
        if gate is up or not all(_sole(linear, F.linear) and not linear.kwargs for linear in (gate, up)):
            continue
        inputs, weights, biases = zip(*((*linear.args, None)[:3] for linear in (gate, up)), strict=False)
        if inputs[0] is not inputs[1] or biases != (None, None):
            continue
        shape = _val(weights[0]).shape
        usable = _dense(node, inputs[0], *weights) and _floats(node, *weights) and _val(weights[1]).shape == shape
        if not usable or len(shape) != 2 or min(shape) < 2 or _val(node).numel() == shape[0]:
            continue
        merged = _emit(node, F.linear, inputs[0], _emit(node, torch.cat, weights))
        first, second = (_emit(node, torch.narrow, merged, -1, start, shape[0]) for start in (0, shape[0]))
        node.args = (_emit(node, act.target, first), second)
        for dead in (act, gate, up):
            graph.erase_node(dead)
