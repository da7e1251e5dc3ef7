"""Applies an activation once after a cat instead of once per concatenated input."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
ACTIVATIONS = (aten.relu.default, aten.sigmoid.default, aten.tanh.default)


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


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


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target is not aten.cat.default:
            continue
        parts = node.args[0]
        activation = parts[0].target
        if len(parts) < 2 or activation not in ACTIVATIONS:
            continue
        if any(part.target is not activation or len(part.users) > 1 for part in parts):
            continue
        sources = [part.args[0] for part in parts]
        if not _dense(node, *sources) or any(_val(source).dtype != _val(node).dtype for source in sources):
            continue
        joined = _emit(parts[0], aten.cat.default, sources, *node.args[1:])
        node.target, node.args = activation, (joined,)
        for part in dict.fromkeys(parts):
            graph.erase_node(part)
