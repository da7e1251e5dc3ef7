"""Ways to spoil one node or constant of a graph. Each says whether it found something to change."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten
_CONFUSED = [
    (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor),
    (operator.add, operator.sub, operator.mul, operator.truediv),
    (aten.relu.default, aten.abs.default, aten.neg.default),
    (aten.tanh.default, aten.sigmoid.default, aten.sin.default, aten.cos.default, aten.exp.default),
    (aten.gelu.default, aten.silu.default),
    (aten.sqrt.default, aten.rsqrt.default, aten.reciprocal.default),
    (aten.maximum.default, aten.minimum.default),
    (aten.amax.default, aten.amin.default),
    (aten.sum.dim_IntList, aten.mean.dim),
    (aten._softmax.default, aten._log_softmax.default),
    (aten.lt.Scalar, aten.le.Scalar, aten.gt.Scalar, aten.ge.Scalar, aten.eq.Scalar, aten.ne.Scalar),
    (aten.lt.Tensor, aten.le.Tensor, aten.gt.Tensor, aten.ge.Tensor, aten.eq.Tensor, aten.ne.Tensor),
    (aten.tril.default, aten.triu.default),
]


def _form(node: object) -> object:
    value = node.meta.get("val", node.meta.get("example_value")) if isinstance(node, Node) else None
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else None


def _after(node: Node, function: Callable[..., object], *args: object) -> bool:
    if _form(node) is None or not node.users:
        return False
    anchor = [each for each in node.graph.nodes if each is node or each.op == "placeholder"][-1]
    with node.graph.inserting_after(anchor):
        spoilt = node.graph.call_function(function, (node, *args))
    node.replace_all_uses_with(spoilt, lambda user: user is not spoilt)
    return True


def _one_off(tensor: torch.Tensor, position: int) -> torch.Tensor:
    bump = torch.arange(tensor.numel()).view(tensor.shape) == position % max(tensor.numel(), 1)
    return tensor ^ bump if tensor.dtype == torch.bool else tensor + bump * 3


def other_op(module: GraphModule, node: Node, choices: random.Random) -> bool:
    others = [each for group in _CONFUSED if node.target in group for each in group if each is not node.target]
    node.target = choices.choice(others) if others else node.target
    return bool(others)


def other_number(module: GraphModule, node: Node, choices: random.Random) -> bool:
    places = [at for at, argument in enumerate(node.args) if type(argument) in (int, float)]
    if places:
        at = choices.choice(places)
        node.update_arg(at, choices.choice((node.args[at] + 1, node.args[at] - 1, -node.args[at], node.args[at] * 2)))
    return bool(places)


def swapped_operands(module: GraphModule, node: Node, choices: random.Random) -> bool:
    fits = len(node.args) > 1 and _form(node.args[0]) is not None and _form(node.args[0]) == _form(node.args[1])
    node.args = (node.args[1], node.args[0], *node.args[2:]) if fits else node.args
    return fits


def other_operand(module: GraphModule, node: Node, choices: random.Random) -> bool:
    operand = choices.choice(node.all_input_nodes or [None])
    alike = [
        each for each in module.graph.nodes if each < node and each is not operand and _form(each) == _form(operand)
    ]
    if _form(operand) is None or not alike:
        return False
    node.replace_input_with(operand, choices.choice(alike))
    return True


def skipped(module: GraphModule, node: Node, choices: random.Random) -> bool:
    alike = [each for each in node.all_input_nodes if _form(each) == _form(node) is not None]
    return bool(alike and node.replace_all_uses_with(choices.choice(alike)))


def scaled(module: GraphModule, node: Node, choices: random.Random) -> bool:
    return _after(node, torch.mul, choices.choice((-1, 2, 0)))


def permuted(module: GraphModule, node: Node, choices: random.Random) -> bool:
    return _after(node, torch.roll, choices.choice((1, 2, 3, 6)))


def ignored(module: GraphModule, node: Node, choices: random.Random) -> bool:
    return _after(node, torch.ones_like)


def one_element(module: GraphModule, node: Node, choices: random.Random) -> bool:
    return _after(node, _one_off, choices.randrange(10**6))


def other_constant(module: GraphModule, node: Node, choices: random.Random) -> bool:
    constants = [getattr(module, each.target) for each in module.graph.find_nodes(op="get_attr")]
    if constants:
        constant = choices.choice(constants)
        constant.copy_(_one_off(constant, choices.randrange(10**6)))
    return bool(constants)


CORRUPTIONS = (
    other_op,
    other_number,
    swapped_operands,
    other_operand,
    skipped,
    scaled,
    permuted,
    ignored,
    one_element,
    other_constant,
)
