"""Rewrites a.T @ b.T as (b @ a).T, which needs one transpose less."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten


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


def _same_float(*nodes):
    return {_val(node).dtype for node in nodes} in ({torch.float32}, {torch.float64})


def _emit(anchor, target, *args):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args)
    new.meta["val"] = target(*torch.fx.map_arg(args, _val))
    return new


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _transposed(node):
    if _plain(node, 1, aten.t.default):
        return True
    if _plain(node, 3, aten.transpose.int):
        return [dim % 2 for dim in node.args[1:]] in ([0, 1], [1, 0])
    return _plain(node, 2, aten.permute.default) and [dim % 2 for dim in node.args[1]] == [1, 0]


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if not _plain(node, 2, aten.mm.default) or not all(map(_transposed, node.args)):
            continue
        left, right = node.args
        a, b = left.args[0], right.args[0]
        if not _dense(a, b, node) or not _same_float(a, b, node):
            continue
        product = _emit(node, aten.mm.default, b, a)
        node.replace_all_uses_with(_emit(node, aten.t.default, product))
        _erase(node, left, right)
