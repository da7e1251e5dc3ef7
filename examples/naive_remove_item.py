"""Remove `.item()` on a graph input when only arithmetic uses it, to save a device synchronisation.

This looks right and is wrong in at least six ways. To see them:

    magi-fuzz run --pass examples/naive_remove_item.py:run --stage dynamo
"""

import operator

import torch

aten = torch.ops.aten

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
TENSOR_OVERLOAD = {getattr(aten, name).Scalar: getattr(aten, name).Tensor for name in COMPARISONS}
ACCEPTS_TENSOR = {
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", *COMPARISONS)),
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor),
    *TENSOR_OVERLOAD,
}


def run(graph: torch.fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.target not in ("item", aten._local_scalar_dense.default):
            continue
        tensor = node.args[0]
        if tensor.op != "placeholder" or any(user.target not in ACCEPTS_TENSOR for user in node.users):
            continue
        for user in node.users:
            user.target = TENSOR_OVERLOAD.get(user.target, user.target)
        node.replace_all_uses_with(tensor)
        graph.erase_node(node)
