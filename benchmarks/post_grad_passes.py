"""Four faults of the kinds seen in inference engines' passes, at `post-grad`. Each pass is right with `fault=None`."""

import functools
import math
import operator

import torch
import torch.nn.functional as F

aten = torch.ops.aten


@torch.library.custom_op("planted::add_rms_norm", mutates_args=())
def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, epsilon: float) -> torch.Tensor:
    total = x + residual.to(x.dtype)
    return total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + epsilon)


@torch.library.custom_op("planted::silu_and_mul", mutates_args=())
def silu_and_mul(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def _is(node, target):
    return isinstance(node, torch.fx.Node) and node.target is target


def _value(node):
    return node.meta["val"] if isinstance(node, torch.fx.Node) else None


def _is_static(*nodes):
    return all(
        torch.is_tensor(x) and x.dim() and all(type(n) is int and n for n in x.shape) for x in map(_value, nodes)
    )


def _summed(node):
    """Of total * rsqrt(mean(total ** 2, [-1], True) + epsilon): the total and epsilon."""
    total, scale = node.args
    if not (_is(scale, aten.rsqrt.default) and _is(shifted := scale.args[0], aten.add.Tensor) and not shifted.kwargs):
        return None, None
    mean, epsilon = shifted.args
    if not _is(mean, aten.mean.dim) or mean.kwargs or mean.args[1:] != ([-1], True) or type(epsilon) is not float:
        return None, None
    return (
        (total, epsilon)
        if _is(square := mean.args[0], aten.pow.Tensor_Scalar) and square.args == (total, 2)
        else (None, None)
    )


def fuse_add_norm(graph: torch.fx.Graph, fault=None):
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        total, epsilon = _summed(node)
        if not _is(total, aten.add.Tensor) or not _is_static(*total.args):
            continue
        x, residual = map(_value, total.args)
        if (total.kwargs and fault != "alpha") or (x.dtype != residual.dtype and fault != "residual"):
            continue
        if x.is_floating_point() and _value(node).dtype in (torch.float32, torch.float64):
            with graph.inserting_before(node):
                fused = graph.call_function(torch.ops.planted.add_rms_norm.default, (*total.args, epsilon))
            node.target, node.args = torch.ops.prims.convert_element_type.default, (fused, _value(node).dtype)


def _gate_of(node):
    """Of silu, which Inductor writes as x * sigmoid(x) or as x / (1 + exp(-x))."""
    if _is(node, aten.mul.Tensor) and _is(node.args[1], aten.sigmoid.default) and node.args[1].args[0] is node.args[0]:
        return node.args[0]
    if _is(node, aten.div.Tensor) and _is(one := node.args[1], aten.add.Tensor) and one.args[1] == 1 and not one.kwargs:
        is_exp = _is(one.args[0], aten.exp.default) and _is(negated := one.args[0].args[0], aten.neg.default)
        return node.args[0] if is_exp and negated.args[0] is node.args[0] else None
    return None


def fuse_silu_and_mul(graph: torch.fx.Graph, fault=None):
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        gate, up = _gate_of(node.args[0]), node.args[1]
        if not (_is(gate, operator.getitem) and _is(up, operator.getitem) and gate.args[0] is up.args[0]):
            continue
        split = gate.args[0]
        if not _is(split, aten.split.Tensor) or not _is_static(split.args[0]) or gate is up:
            continue
        whole, dim = _value(split.args[0]), (*split.args, 0)[2]
        is_halved = dim % whole.dim() == whole.dim() - 1 and whole.shape[-1] == 2 * split.args[1]
        if is_halved and whole.dtype == _value(node).dtype and (gate.args[1] == 0 or fault == "order"):
            node.target, node.args = torch.ops.planted.silu_and_mul.default, (split.args[0],)


def split_off_constants(graph: torch.fx.Graph, fault=None):
    """Small constants go first, in a piece of the graph that runs only once."""
    first = next((node for node in graph.nodes if node.op != "placeholder"), None)
    for node in graph.find_nodes(op="call_function", target=aten.full.default):
        if node.all_input_nodes and fault != "size":
            continue
        if node is not first and math.prod(node.args[0]) < 4096:
            first.prepend(node)


drops_alpha = functools.partial(fuse_add_norm, fault="alpha")
narrows_residual = functools.partial(fuse_add_norm, fault="residual")
assumes_order = functools.partial(fuse_silu_and_mul, fault="order")
crashes_on_size = functools.partial(split_off_constants, fault="size")
