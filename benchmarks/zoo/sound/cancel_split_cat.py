"""Replaces a cat of all the pieces of a split with one copy of the original tensor."""

import operator

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten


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


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target is not aten.cat.default:
            continue
        pieces = node.args[0]
        if not all(_is(piece, operator.getitem) for piece in pieces):
            continue
        split = pieces[0].args[0]
        if not _is(split, aten.split.Tensor, aten.split_with_sizes.default):
            continue
        x = split.args[0]
        if any(piece.args[0] is not split for piece in pieces) or not _dense(x, node):
            continue
        cat_dim = node.args[1] if len(node.args) > 1 else 0
        split_dim = split.args[2] if len(split.args) > 2 else 0
        if (cat_dim - split_dim) % _val(x).dim() != 0:
            continue
        indices = [piece.args[1] for piece in pieces]
        if indices == list(range(len(_val(split)))):
            node.target, node.args = aten.clone.default, (x,)
    graph.eliminate_dead_code()
