"""Moves a cast after the indexing op that consumes it so that only the selected elements are converted."""

import torch
from torch._prims_common import make_contiguous_strides_for

aten = torch.ops.aten
INDEXING = (aten.index_select.default, aten.gather.default, aten.embedding.default, aten.flip.default)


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
        if node.target not in INDEXING or node.kwargs:
            continue
        cast, *rest = node.args
        if not _is(cast, aten._to_copy.default) or set(cast.kwargs) != {"dtype"} or len(cast.users) > 1:
            continue
        source = cast.args[0]
        if not _val(cast).is_floating_point() or not _dense(source, cast, node):
            continue
        with graph.inserting_before(node):
            moved = graph.call_function(node.target, (source, *rest))
        moved.meta["val"] = node.target(*torch.fx.map_arg(moved.args, _val))
        node.target, node.args, node.kwargs = aten._to_copy.default, (moved,), cast.kwargs
        graph.erase_node(cast)
