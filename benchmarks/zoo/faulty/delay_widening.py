"""Runs a binary op on two widened integer tensors in their narrow type and widens the result once."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
BINARY = (
    aten.add.Tensor,
    aten.sub.Tensor,
    aten.mul.Tensor,
    aten.maximum.default,
    aten.minimum.default,
    aten.bitwise_and.Tensor,
    aten.bitwise_or.Tensor,
    aten.bitwise_xor.Tensor,
)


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


def _emit(anchor, target, *args, **kwargs):
    with anchor.graph.inserting_before(anchor):
        new = anchor.graph.call_function(target, args, kwargs)
    new.meta["val"] = target(*torch.fx.map_arg(args, _val), **kwargs)
    return new


def _is_widening(arg):
    if not _is(arg, aten._to_copy.default) or set(arg.kwargs) != {"dtype"}:
        return False
    narrow, wide = _val(arg.args[0]).dtype, _val(arg).dtype
    return narrow in INTEGERS and wide in INTEGERS and narrow.itemsize < wide.itemsize


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target not in BINARY or node.kwargs or not all(map(_is_widening, node.args)):
            continue
        lhs, rhs = (cast.args[0] for cast in node.args)
        if _val(lhs).dtype != _val(rhs).dtype or not _dense(lhs, rhs, node):
            continue
        narrow = _emit(node, node.target, lhs, rhs)
        node.target, node.args, node.kwargs = aten._to_copy.default, (narrow,), {"dtype": _val(node).dtype}
    graph.eliminate_dead_code()
