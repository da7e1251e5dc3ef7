"""Removes an operation that is undone by the same operation right after it."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
INVOLUTIONS = (aten.neg.default, aten.bitwise_not.default, aten.flip.default)


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.op.startswith("call") and arg.target in targets


def _dense(*nodes):
    return all(
        isinstance(t, torch.Tensor)
        and t.layout == torch.strided
        and all(type(size) is int and size > 0 for size in t.shape)
        and str(t.stride()) == str(make_contiguous_strides_for(t.shape))
        for t in map(_val, nodes)
    )


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _mutates(node):
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _escapes(node):
    return any(user.op == "output" for user in node.users)


def run(graph: torch.fx.Graph) -> None:
    if any(map(_mutates, graph.nodes)) or any("as_strided" in str(node.target) for node in graph.nodes):
        return
    for node in graph.nodes:
        if not _is(node, *INVOLUTIONS) or not _is(node.args[0], node.target):
            continue
        inner = node.args[0]
        x = inner.args[0]
        if node.args[1:] != inner.args[1:] or node.kwargs or inner.kwargs:
            continue
        if _escapes(node) or not _dense(x, inner, node):
            continue
        node.replace_all_uses_with(x)
        _erase(node, inner)
