"""Replaces division by a power of two with multiplication by its reciprocal."""

import math

import torch

aten = torch.ops.aten


def _val(arg):
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def _power_of_two(value):
    if type(value) not in (int, float):
        return False
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 14


def run(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if node.target not in (aten.div.Tensor, aten.div.Tensor_mode):
            continue
        if node.kwargs.get("rounding_mode") is not None:
            continue
        x, divisor = node.args
        if not isinstance(_val(x), torch.Tensor) or not _val(x).is_floating_point():
            continue
        if _power_of_two(divisor):
            node.target, node.args, node.kwargs = aten.mul.Tensor, (x, 1.0 / divisor), {}
