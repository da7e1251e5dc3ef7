"""Removes slices that keep the whole dim."""

import sys

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _covers(end, size):
    if end is None or statically_known_true(end == sys.maxsize):
        return True
    if isinstance(size, torch.SymInt) and size.node.hint is not None:
        size = size.node.hint
    return statically_known_true(end >= size)


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target is not aten.slice.Tensor or node.kwargs:
            continue
        x, dim, start, end, step = (*node.args, *(0, None, None, 1)[len(node.args) - 1 :])
        if start not in (None, 0) or step != 1 or any(user.op == "output" for user in node.users):
            continue
        if _covers(_val(end), _val(x).shape[dim]):
            node.replace_all_uses_with(x)
            graph.erase_node(node)
