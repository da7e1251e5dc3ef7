"""Deletes computations whose result is never used."""

import torch

PURE = {
    "add",
    "sub",
    "mul",
    "truediv",
    "div",
    "neg",
    "abs",
    "exp",
    "sin",
    "cos",
    "sqrt",
    "relu",
    "sigmoid",
    "tanh",
    "sum",
    "mean",
    "matmul",
}


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _name(node):
    return getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""


def _removable(node):
    return _name(node) in PURE and isinstance(_val(node), torch.Tensor)


def run(graph: torch.fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and _removable(node):
            graph.erase_node(node)
