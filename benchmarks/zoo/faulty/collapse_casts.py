"""Skips the first of two consecutive float casts when it loses nothing."""

import torch

aten = torch.ops.aten
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _is(arg, *targets):
    return isinstance(arg, torch.fx.Node) and arg.target in targets


def _is_float_cast(arg):
    if not _is(arg, aten._to_copy.default) or set(arg.kwargs) != {"dtype"}:
        return False
    return _val(arg).dtype in FLOATS and _val(arg.args[0]).dtype in FLOATS


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if not _is_float_cast(node) or not _is_float_cast(node.args[0]):
            continue
        middle = node.args[0]
        source = middle.args[0]
        if _val(middle).dtype.itemsize >= _val(source).dtype.itemsize:
            node.update_arg(0, source)
    graph.eliminate_dead_code()
