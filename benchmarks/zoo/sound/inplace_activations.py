"""Runs an activation in place when its input is a temporary."""

import re

import torch

EFFECTS = re.compile(
    r"^_|_$|_\.|^set|^i(add|sub|mul|\w+div|mod|pow|and|or|xor|.shift|matmul)$|(batch|instance)_norm|embedding"
)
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
INPLACE = {"relu": "relu_", "sigmoid": "sigmoid_", "tanh": "tanh_"}


def _val(arg):
    return arg.meta.get("example_value") if isinstance(arg, torch.fx.Node) else arg


def _layout(node):
    tensor = _val(node)
    return str((tensor.shape, tensor.stride(), tensor.storage_offset()))


def _name(node):
    return getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""


def _has_effect(node):
    flagged = getattr(node.target, "__module__", "") == "torch.nn.functional" and any(a is True for a in node.args)
    opaque = node.op == "call_module" or isinstance(node.target, (torch._ops.OperatorBase, torch._ops.OpOverloadPacket))
    return bool(
        _name(node)
        and (
            EFFECTS.search(_name(node))
            or flagged
            or opaque
            or node.is_impure()
            or node.kwargs.get("inplace")
            or "out" in node.kwargs
        )
    )


def _pure(node):
    writes = node.kwargs.get("inplace") or "out" in node.kwargs or any(a is True for a in node.args)
    return _name(node) in PURE and not writes and isinstance(_val(node), torch.Tensor)


def run(graph: torch.fx.Graph) -> None:
    if any(map(_has_effect, graph.nodes)):
        return
    for node in graph.nodes:
        if _name(node) not in INPLACE or len(node.args) != 1 or not _pure(node):
            continue
        temporary = node.args[0]
        if not _pure(temporary) or _val(temporary).requires_grad:
            continue
        if len(temporary.users) > 1:
            continue
        if _val(temporary).dtype != _val(node).dtype or _layout(temporary) != _layout(node):
            continue
        node.op, node.target, node.kwargs = "call_method", INPLACE[_name(node)], {}
        node.meta["example_value"] = _val(temporary)
