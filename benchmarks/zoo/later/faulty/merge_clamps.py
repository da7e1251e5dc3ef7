"""Merges two consecutive clamps with constant bounds into one."""

import math

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
CLAMPS = (aten.clamp.default, aten.clamp_min.default, aten.clamp_max.default, aten.relu.default)


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.op.startswith("call") and arg.target in targets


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


def _bounds(node):
    if node.target is aten.relu.default:
        return 0, None
    if node.target is aten.clamp_max.default:
        return None, _arg(node, 1, "max")
    return _arg(node, 1, "min"), _arg(node, 2, "max")


def _usable(low, high):
    given = [bound for bound in (low, high) if bound is not None]
    return all(type(bound) in (int, float) and math.isfinite(bound) for bound in given) and given == sorted(given)


def _tightest(pick, *bounds):
    return pick((bound for bound in bounds if bound is not None), default=None)


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if not _is(node, *CLAMPS) or not _is(node.args[0], *CLAMPS):
            continue
        inner = node.args[0]
        x = inner.args[0]
        if len(inner.users) > 1 or not _dense(x, inner, node) or not _same_float(x, inner, node):
            continue
        if not _usable(*_bounds(inner)) or not _usable(*_bounds(node)):
            continue
        lows, highs = zip(_bounds(inner), _bounds(node), strict=True)
        node.target, node.kwargs = aten.clamp.default, {}
        node.args = (x, _tightest(max, *lows), _tightest(min, *highs))
        _erase(inner)
