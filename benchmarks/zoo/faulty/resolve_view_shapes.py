"""Replaces the -1 in a view's shape with the size it stands for."""

import torch

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _extent(tensor, dim):
    size = tensor.shape[dim]
    return size if isinstance(size, int) else size.node.hint


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target not in (aten.view.default, aten._unsafe_view.default):
            continue
        shape = list(node.args[1])
        if -1 not in shape:
            continue
        dim = shape.index(-1)
        shape[dim] = _extent(_val(node), dim)
        if shape[dim] is not None:
            node.args = (node.args[0], shape)
