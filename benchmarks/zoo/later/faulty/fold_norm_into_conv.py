"""Folds a frozen per-channel normalisation, (y - mean) * scale + shift, into the convolution before it."""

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


def _mutates(node):
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _per_channel(node, conv):
    shape, full = tuple(_val(node).shape), _val(conv).shape
    expected = (full[1],) + (1,) * (len(full) - 2)
    return shape in (expected, (1, *expected))


def _match(node):
    if not _plain(node, 2, aten.add.Tensor):
        return None
    for scaled, shift in (node.args, node.args[::-1]):
        if not _plain(scaled, 2, aten.mul.Tensor):
            continue
        for centred, scale in (scaled.args, scaled.args[::-1]):
            if _plain(centred, 2, aten.sub.Tensor) and _plain(centred.args[0], 9, aten.convolution.default):
                return scaled, centred, *centred.args, scale, shift
    return None


def run(graph: torch.fx.Graph) -> None:
    if any(map(_mutates, graph.nodes)):
        return
    for node in graph.nodes:
        match = _match(node)
        if match is None:
            continue
        scaled, centred, conv, mean, scale, shift = match
        x, weight, bias, *options = conv.args
        tensors = [node, conv, x, weight, mean, scale, shift] + ([] if bias is None else [bias])
        if not _dense(*tensors) or not _same_float(*tensors) or any(len(n.users) > 1 for n in (scaled, centred, conv)):
            continue
        channels = _val(conv).shape[1]
        if _val(weight).shape[0] != channels or not all(_per_channel(n, conv) for n in (mean, scale, shift)):
            continue
        mean, scale, shift = (_emit(node, aten.view.default, n, [channels]) for n in (mean, scale, shift))
        column = _emit(node, aten.view.default, scale, [channels] + [1] * (_val(weight).dim() - 1))
        weight = _emit(node, aten.mul.Tensor, weight, column)
        offset = _emit(node, aten.neg.default, mean) if bias is None else _emit(node, aten.sub.Tensor, bias, mean)
        bias = _emit(node, aten.add.Tensor, _emit(node, aten.mul.Tensor, offset, scale), shift)
        node.target, node.args = aten.convolution.default, (x, weight, bias, *options)
        _erase(scaled, centred, conv)
