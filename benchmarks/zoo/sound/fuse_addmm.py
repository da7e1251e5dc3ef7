"""Fuses a matrix product and the bias added to it into one addmm."""

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _layout(node):
    tensor = _val(node)
    return str((tensor.shape, tensor.stride(), tensor.storage_offset()))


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
    new.meta["val"] = target(*torch.fx.map_arg(args, _val), **kwargs)
    return new


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target is not aten.add.Tensor:
            continue
        if node.kwargs.get("alpha", 1) != 1:
            continue
        for product, bias in (node.args, node.args[::-1]):
            if not _is(product, aten.mm.default) or len(product.users) > 1 or bias is product:
                continue
            if not (_dense(product, bias, node) and _floats(product, bias)):
                continue
            lhs, rhs = product.args
            extents = (*_val(lhs).shape, *_val(rhs).shape)
            if _layout(node) != _layout(product) or not all(statically_known_true(size > 1) for size in extents):
                continue
            bias = _emit(node, aten.add.Tensor, bias, 0.0)  # addmm would let a -0.0 in the bias through
            node.target, node.args, node.kwargs = aten.addmm.default, (bias, lhs, rhs), {}
            graph.erase_node(product)
            break
