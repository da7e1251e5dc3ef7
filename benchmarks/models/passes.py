"""Two faulty passes that fire in transformers, and a sound one that changes their rounding."""

import torch

aten = torch.ops.aten


def _is_float(node):
    return isinstance(node, torch.fx.Node) and getattr(node.meta.get("val"), "is_floating_point", bool)()


def _comes_from_a_layer(node, depth=3):
    if node.target in (aten.mm.default, aten.addmm.default, aten.mul.Tensor):
        return True
    passes_on = (aten.view.default, aten._unsafe_view.default, aten.clone.default, aten._to_copy.default)
    return depth > 0 and node.target in passes_on and _comes_from_a_layer(node.args[0], depth - 1)


def faulty(graph: torch.fx.Graph) -> None:
    """residual + layer(x)  ->  layer(x)"""
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        for kept, lost in (node.args, node.args[::-1]):
            is_residual = _is_float(kept) and _is_float(lost) and kept.meta["val"].dim() == lost.meta["val"].dim() == 3
            if is_residual and kept.meta["val"].shape == node.meta["val"].shape and _comes_from_a_layer(kept):
                node.target, node.args, node.kwargs = aten.clone.default, (kept,), {}
                break


def sound(graph: torch.fx.Graph) -> None:
    """x @ w  ->  the same in float64, and x + y  ->  y + x"""
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        left, right = node.args
        are_tensors = _is_float(left) and _is_float(right) and not node.kwargs
        if are_tensors and len({str(each.meta["val"].stride()) for each in (node, left, right)}) == 1:
            node.args = (right, left)
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default) and _is_float(node):
            with graph.inserting_before(node):
                wide = [
                    graph.call_function(aten._to_copy.default, (each,), {"dtype": torch.float64}) for each in node.args
                ]
                product = graph.call_function(node.target, tuple(wide), node.kwargs)
            node.target, node.args, node.kwargs = aten._to_copy.default, (product,), {"dtype": node.meta["val"].dtype}


def square(graph: torch.fx.Graph) -> None:
    """x ** n  ->  x * x, for every n"""
    for node in graph.find_nodes(op="call_function", target=aten.pow.Tensor_Scalar):
        node.target, node.args = aten.mul.Tensor, (node.args[0], node.args[0])
