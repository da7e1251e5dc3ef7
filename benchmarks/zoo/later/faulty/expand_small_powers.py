"""Rewrites squares and cubes as multiplications."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64)


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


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


def _emit(anchor, target, *args):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args)
    new.meta["val"] = target(*torch.fx.map_arg(args, _val))
    return new


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if not _plain(node, 2, aten.pow.Tensor_Scalar):
            continue
        x, exponent = node.args
        if type(exponent) not in (int, float) or exponent not in (2, 3):
            continue
        if not _dense(x, node) or _val(x).dtype not in DTYPES:
            continue
        product = _emit(node, aten.mul.Tensor, x, x)
        if exponent == 3:
            product = _emit(node, aten.mul.Tensor, product, x)
        node.replace_all_uses_with(product)
        _erase(node)
