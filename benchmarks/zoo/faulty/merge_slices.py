"""Merges two consecutive slices of the same dim into one."""

import torch

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _slice_args(node):
    return (*node.args, *(0, None, None, 1)[len(node.args) - 1 :])


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if not _is(node, aten.slice.Tensor) or not _is(node.args[0], aten.slice.Tensor):
            continue
        inner, dim, *outer_bounds = _slice_args(node)
        x, inner_dim, *inner_bounds = _slice_args(inner)
        rank, size = _val(x).dim(), _val(x).shape[dim]
        if dim % rank != inner_dim % rank or node.kwargs or inner.kwargs:
            continue
        if not all(v is None or type(v) is int for v in (size, *inner_bounds, *outer_bounds)):
            continue
        first = range(size)[slice(*inner_bounds)]
        second = range(len(first))[slice(*outer_bounds)]
        if not second:
            continue
        start = first.start + second.start
        step = first.step * second.step
        node.args = (x, dim, start, start + (len(second) - 1) * step + 1, step)
    graph.eliminate_dead_code()
