"""Folds a squeeze into the keepdim reduction that feeds it."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
REDUCTIONS = (aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default)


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
        if not _plain(node, 2, aten.squeeze.dim, aten.squeeze.dims):
            continue
        reduction, squeezed = node.args
        if not _is(reduction, *REDUCTIONS) or len(reduction.args) != 3 or reduction.kwargs:
            continue
        x, dims, keepdim = reduction.args
        if not keepdim or not dims or len(reduction.users) > 1 or not _dense(x, reduction, node):
            continue
        rank = _val(x).dim()
        squeezed = squeezed if isinstance(squeezed, (list, tuple)) else [squeezed]
        if rank == 0 or not squeezed or not all(type(dim) is int for dim in (*dims, *squeezed)):
            continue
        if not {dim % rank for dim in squeezed} <= {dim % rank for dim in dims}:
            continue
        node.replace_all_uses_with(_emit(node, reduction.target, x, list(dims), False))
        _erase(node, reduction)
