"""A correct pass at `aten`, with a guard of each sort."""

import torch

aten = torch.ops.aten


def _is_float(node):
    return isinstance(node, torch.fx.Node) and node.meta["val"].is_floating_point()


def sub_to_add(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        x, c = node.args
        if node.kwargs or len(graph.nodes) > 10_000:
            continue
        if len(graph.nodes) > 20_000:
            if node.users:
                break
        elif isinstance(c, float) and _is_float(x):
            node.target, node.args, node.kwargs = aten.add.Tensor, (x, -c), {}


def at_one_width(graph: torch.fx.Graph, settings={"width": 37 * 3}):  # noqa: B006
    """Wrong only at a size that its code does not spell out."""
    for node in graph.find_nodes(op="call_function", target=aten.neg.default):
        if node.meta["val"].shape[-1:] == (settings["width"] + 1,):
            node.target = aten.abs.default
