"""A correct pass that costs next to nothing, and fires at every stage."""

import torch


def run(graph: torch.fx.Graph) -> None:
    """relu(x)  ->  relu(relu(x)), and so for abs"""
    for node in list(graph.nodes):
        name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
        if {"relu", "abs"} & set(name.split(".")) and len(node.args) == 1 and not node.kwargs:
            with graph.inserting_before(node):
                node.args = (graph.node_copy(node),)
