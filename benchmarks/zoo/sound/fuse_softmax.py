"""Fuses exp(x - max(x)) / sum(exp(x - max(x))) into softmax."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
SHIFTED_EXP = (aten.exp.default, (aten.sub.Tensor, "x", (aten.amax.default, "x", "dims", True)))
PATTERN = (aten.div.Tensor, SHIFTED_EXP, "total")


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


def _floats(*nodes):
    return {_val(node).dtype for node in nodes} in ({torch.float32}, {torch.float64})


def _match(arg, pattern, found):
    if not isinstance(pattern, tuple):
        return arg == (found.setdefault(pattern, arg) if isinstance(pattern, str) else pattern)
    args = (*arg.args, *arg.kwargs.values()) if _is(arg, pattern[0]) else ()
    return len(args) == len(pattern) - 1 and all(_match(a, p, found) for a, p in zip(args, pattern[1:], strict=False))


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        found = {}
        if not _match(node, PATTERN, found):
            continue
        x, dims, total = found["x"], found["dims"], found["total"]
        if not _is(total, aten.sum.dim_IntList) or total.kwargs or len(dims) != 1:
            continue
        if total.args != (node.args[0], dims, True):
            continue
        if _dense(x, node) and _floats(x, node) and _val(x).shape == _val(node).shape:
            node.target, node.args = aten._softmax.default, (x, dims[0], False)
    graph.eliminate_dead_code()
