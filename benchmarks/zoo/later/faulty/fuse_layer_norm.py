"""Fuses a hand-written normalisation over the last dimension into native_layer_norm."""

import operator

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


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


def _emit(anchor, target, *args):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args)
    new.meta["val"] = target(*torch.fx.map_arg(args, _val))
    return new


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _mutates(node):
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _over_last_dim(node, x):
    dims = _arg(node, 1, "dim")
    return (
        node.args[0] is x
        and _arg(node, 2, "keepdim")
        and dims is not None
        and list(dims) in ([-1], [_val(x).dim() - 1])
    )


def _candidates(node):
    if _plain(node, 2, aten.div.Tensor):
        yield (*node.args, aten.sqrt.default)
    elif _plain(node, 2, aten.mul.Tensor):
        yield (*node.args, aten.rsqrt.default)
        yield (*node.args[::-1], aten.rsqrt.default)


def run(graph: torch.fx.Graph) -> None:
    if any(map(_mutates, graph.nodes)):
        return
    for node in graph.nodes:
        for centred, root, root_op in _candidates(node):
            if not _plain(centred, 2, aten.sub.Tensor) or not _plain(root, 1, root_op):
                continue
            (x, mean), shifted = centred.args, root.args[0]
            if not _is(mean, aten.mean.dim) or not _plain(shifted, 2, aten.add.Tensor):
                continue
            variance, eps = shifted.args
            if not _is(variance, aten.var.correction) or type(eps) not in (int, float) or not 0 < eps <= 1:
                continue
            if not _dense(x, mean, variance, node) or not _same_float(x, mean, variance, node):
                continue
            if _val(x).dim() == 0 or _val(x).shape[-1] < 2:
                continue
            if not _over_last_dim(mean, x) or not _over_last_dim(variance, x):
                continue
            fused = _emit(node, aten.native_layer_norm.default, x, [_val(x).shape[-1]], None, None, float(eps))
            node.replace_all_uses_with(_emit(node, operator.getitem, fused, 0))
            _erase(node, centred, root, shifted, variance, mean)
            break
