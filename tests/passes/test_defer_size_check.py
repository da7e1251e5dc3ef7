import functools

import pytest
import torch
from rewriting import before_and_after, matrix, ops
from torch import nn

from magi_fuzz.passes import DeferSizeCheck

defer = functools.partial(before_and_after, DeferSizeCheck())
both_stages = pytest.mark.parametrize("stage", DeferSizeCheck.stages)


def traced(program):
    """`symbolic_trace` keeps every query, and records no metadata."""
    module = torch.fx.symbolic_trace(program)
    before, applicable = ops(module), DeferSizeCheck().is_applicable(module.graph)
    DeferSizeCheck()(module.graph)
    module.graph.lint()
    module.recompile()
    assert repr(module(matrix())) == repr(program(matrix()))
    assert not DeferSizeCheck().is_applicable(module.graph)
    asked = [str(node.args[0]) for node in module.graph.nodes if node.target in ("size", getattr)]
    return before, ops(module), asked if applicable else None


def whole_size(x):
    b = x + x.sum()
    size = b.size()
    return b.relu(), x.new_ones(size)


def shape_and_dim(x):
    b = x + x.sum()
    shape, rows = b.shape, b.size(0)
    return b.relu().neg() * 2, shape, rows


def after_the_user(x):
    b = x + x.sum()
    c = b.relu()
    return c.sum(), b.size()


def two_users(x):
    b = x + x.sum()
    size = b.size()
    return b.sin(), b.cos(), size


def used_part_way(x):
    b = x + x.sum()
    size = b.size()
    c = b.relu()
    ones = x.new_ones(size)
    return c.neg(), ones


def the_heir_is_restructured(x):
    b = x + x.sum()
    c = b.relu()
    size = b.size()
    c.add_(1)
    return c.unsqueeze_(0), size


@pytest.mark.parametrize(
    ("program", "after", "asked"),
    [
        (whole_size, "sum add relu size new_ones", ["relu"]),
        (shape_and_dim, "sum add relu neg mul size shape", ["mul", "mul"]),
        (after_the_user, "sum add relu size sum", ["relu"]),
        (two_users, "sum add sin size cos", ["sin"]),
        (used_part_way, "sum add relu size new_ones neg", ["relu"]),
        (the_heir_is_restructured, "sum add relu size add_ unsqueeze_", ["relu"]),
    ],
)
def test_moves(program, after, asked):
    assert traced(program)[1:] == (after, asked)


class Layers(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.activation, self.other = nn.Linear(3, 3), activation, nn.Linear(3, 3)

    def forward(self, x):
        b = self.first(x)
        size = b.size()
        other = self.other(x)
        return self.activation(b), other, size


def test_an_activation_module_counts_unless_it_is_in_place_or_hooked():
    hooked = nn.ReLU()
    hooked.register_forward_hook(lambda module, inputs, output: output[0])
    found = [traced(Layers(module))[2] for module in (nn.GELU(), nn.ReLU(inplace=True), hooked, nn.Flatten(0))]
    assert found == [["activation"], None, None, None]


def asks(user):
    def program(x):
        b = x + x.sum()
        size = b.size()
        return user(b, x), size

    return program


def used_first(x):
    b = x + x.sum()
    ones = x.new_ones(b.size())
    return ones, b.relu()


def through_another_name(change):
    def program(x):
        a = x + x.sum()
        b = a.contiguous()
        size = b.size()
        change(a)
        return b.relu(), size

    return program


REFUSALS = {
    "no other user": asks(lambda b, x: x),
    "returned": asks(lambda b, x: (b, b.relu())),
    "a reduction too": asks(lambda b, x: (b.relu(), b.sum(0))),
    "a binary op": asks(lambda b, x: b + x.unsqueeze(0)),
    "in place": asks(lambda b, x: b.relu_()),
    "used first": used_first,
    "unsqueeze_": through_another_name(lambda a: a.unsqueeze_(0)),
    "resize_": through_another_name(lambda a: a.resize_(6)),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refuses(refusal):
    before, after, asked = traced(REFUSALS[refusal])
    assert (after, asked) == (before, None)


def test_a_write_of_values_does_not_matter():
    assert traced(through_another_name(lambda a: a.add_(1)))[2] == ["relu"]


def test_a_whole_size_in_a_dynamo_graph():
    assert defer(whole_size, matrix(), dynamic=True) == ("sum add size relu new_ones", "sum add relu size new_ones")


def data_dependent(x):
    found = x.nonzero()
    return found.neg().sum() + torch.ones(found.size(0)).sum()


def order(listed):
    return [name for name in listed.split() if name in ("nonzero", "sym_size", "_assert_scalar", "neg")]


@both_stages
def test_a_size_that_depends_on_data_takes_its_assertions_along(stage):
    before, after = map(order, defer(data_dependent, matrix(), stage=stage))
    assert before[:3] == ["nonzero", "sym_size", "_assert_scalar"]
    assert after == ["nonzero", "neg", *before[1:-1]]


@both_stages
def test_nested_blocks(stage):
    def program(x):
        def inner():
            return torch.cond(x.sum() > 1, lambda: data_dependent(x), lambda: x.sum())

        return torch.cond(x.sum() > 0, inner, lambda: x.prod())

    before, after = defer(program, matrix(), stage=stage)
    assert (order(before)[1], order(after)[1]) == ("sym_size", "neg")
