"""Deletes a constant fill of a region that the next write fills again."""

import operator

import torch


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.op.startswith("call") and arg.target in targets


def _plain(arg, arity, *targets):
    return _is(arg, *targets) and len(arg.args) == arity and not arg.kwargs


def _erase(*nodes):
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _is_fill(node):
    if _plain(node, 2, "fill_"):
        return type(node.args[1]) in (bool, int, float)
    return _plain(node, 1, "zero_")


def _is_view(node):
    if _plain(node, 2, operator.getitem):
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        return all(type(item) in (int, slice) or item is None or item is Ellipsis for item in index)
    return _is(node, "select", "narrow", "view", "transpose", "t", "unsqueeze", "squeeze")


def _region(node):
    t = _val(node)
    if not isinstance(t, torch.Tensor) or t.layout != torch.strided or t.requires_grad:
        return None
    if not all(type(n) is int and n > 0 for n in (*t.shape, *t.stride())):
        return None
    return t.untyped_storage()._cdata, t.dtype, tuple(t.shape), t.stride()


def run(graph: torch.fx.Graph) -> None:
    if any(
        _is(node, "t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_", "resize_", "set_")
        for node in graph.nodes
    ):
        return
    pending = None
    for node in graph.nodes:
        if _is_fill(node):
            region = _region(node.args[0])
            if region is not None and pending is not None and region == _region(pending.args[0]):
                pending.replace_all_uses_with(pending.args[0])
                _erase(pending)
            pending = node
        elif not _is_view(node):
            pending = None
