"""Passes at `aten` that each lack a guard or two."""

import torch

aten = torch.ops.aten


def _calls(graph, target):
    return graph.find_nodes(op="call_function", target=target)


def sub_to_add(graph: torch.fx.Graph):
    """It loses `alpha`, and the promotion of an integer tensor by a whole float."""
    for node in _calls(graph, aten.sub.Tensor):
        x, c = node.args
        if isinstance(c, float) and c.is_integer():
            node.target, node.args, node.kwargs = aten.add.Tensor, (x, -int(c)), {}


def square(graph: torch.fx.Graph):
    for node in _calls(graph, aten.pow.Tensor_Scalar):
        node.target, node.args = aten.mul.Tensor, (node.args[0], node.args[0])


def commute(graph: torch.fx.Graph):
    for node in _calls(graph, aten.mul.Tensor):
        node.args = node.args[::-1]


def always(graph: torch.fx.Graph):
    for node in _calls(graph, aten.exp.default):
        node.target = aten.expm1.default


def drop_unused(graph: torch.fx.Graph):
    for node in reversed(list(graph.nodes)):
        if node.op == "call_function" and not node.users and node.all_input_nodes:
            graph.erase_node(node)


def drop_clones(graph: torch.fx.Graph):
    for node in _calls(graph, aten.clone.default):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)


def first_size(graph: torch.fx.Graph):
    for node in _calls(graph, aten.neg.default):
        node.meta["rows"] = node.meta["val"].shape[0]
        node.target, node.args = aten.mul.Tensor, (node.args[0], -1)


class _Rebuilder(torch.fx.Transformer):
    def call_function(self, target, args, kwargs):
        if target is aten.div.Tensor_mode:
            return super().call_function(aten.div.Tensor, args, {})
        return super().call_function(target, args, kwargs)


def rebuilds(module: torch.fx.GraphModule):
    return _Rebuilder(module).transform()
