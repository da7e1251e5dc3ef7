"""Replaces a constant-filled tensor operand of add, sub or mul with the scalar it holds."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
FIXED = {aten.zeros.default: 0, aten.zeros_like.default: 0, aten.ones.default: 1, aten.ones_like.default: 1}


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


def _fill_value(arg):
    if _is(arg, aten.full.default, aten.full_like.default):
        return arg.args[1]
    return FIXED[arg.target] if _is(arg, *FIXED) else None


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target not in (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor):
            continue
        x, constant = node.args
        value = _fill_value(constant)
        if type(value) not in (int, float):
            continue
        if not (_dense(x, constant, node) and _floats(x, constant)):
            continue
        if _val(x).shape != _val(node).shape:
            continue
        node.update_arg(1, float(value))
    graph.eliminate_dead_code()
