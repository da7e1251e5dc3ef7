import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from magi_fuzz.targets.edits import EditWatch
from tests.support.retracing import RetracingPass

aten = torch.ops.aten


class Rules(RetracingPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == aten.clone.default:
            return args[0]
        if op == aten.abs.default:
            return args[0]
        if op == aten.neg.default:
            return super().call_operator(aten.mul.Tensor, (args[0], -1), {}, meta)
        if op == aten.pow.Tensor_Scalar:
            args = (args[0], 3)
        if op == aten.add.Tensor:
            kwargs = {"alpha": 2}
        return super().call_operator(op, args, kwargs, meta)


class Transforming(torch.fx.Transformer):
    def call_function(self, op, args, kwargs):
        if op == aten.clone.default:
            return args[0]
        if op == aten.abs.default:
            return args[0]
        if op == aten.neg.default:
            return super().call_function(aten.mul.Tensor, (args[0], -1), {})
        if op == aten.pow.Tensor_Scalar:
            args = (args[0], 3)
        if op == aten.add.Tensor:
            kwargs = {"alpha": 2}
        return super().call_function(op, args, kwargs)


def lines(apply, function):
    module = make_fx(lambda x: function(x))(torch.ones(2))
    with (watch := EditWatch()):
        apply(module)
    return watch.lines


@pytest.mark.parametrize("apply", [Rules(), lambda module: Transforming(module).transform()])
def test_a_pass_that_rebuilds_every_node_is_known_by_the_rule_that_changed_one(apply):
    rules = [torch.clone, torch.abs, torch.neg, lambda x: x**2, lambda x: x + x]
    alone = [lines(apply, rule) for rule in rules]
    assert not any(one <= other for one in alone for other in alone if one is not other)
    for rule, expected in zip(rules, alone, strict=True):
        assert lines(apply, surrounded(rule)) == expected
        assert {file for file, _ in expected} == {__file__}


def surrounded(rule):
    return lambda x: rule(x.sin() * torch.tensor(2.0)).sum(0, keepdim=True)
