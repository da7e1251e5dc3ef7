import functools

import pytest
import torch
from rewriting import before_and_after, matrix, ops
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from magi_fuzz.passes import ConstantFolding

fold = functools.partial(before_and_after, ConstantFolding())
both_stages = pytest.mark.parametrize("stage", ConstantFolding.stages)

RULES = {
    "broadcast of a scalar": lambda x: x + torch.tensor(2.5).expand(2, 3),
    "broadcast of scalar_tensor": lambda x: x + torch.scalar_tensor(2.5).broadcast_to((2, 3)),
    "broadcast of a filled tensor": lambda x: x + torch.full((3,), 2.5).expand(2, 3),
    "reshape": lambda x: x + torch.ones(6).reshape(2, 3),
    "view": lambda x: x + x.new_zeros(6).view(-1, 3),
    "flatten": lambda x: x + x.new_full((1, 3), 4).flatten(),
    "squeeze": lambda x: x + torch.full((1, 3), -0.0).squeeze(0),
    "unsqueeze": lambda x: x + torch.ones_like(x).unsqueeze(0),
    "a chain": lambda x: x + torch.ones(1).expand(3).unsqueeze(0).unsqueeze(0).squeeze(1).expand(2, 3),
}


@both_stages
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_leaves_one_constructor(stage, rule):
    before, after = fold(RULES[rule], matrix(), stage=stage)
    assert (len(before.split()) > 2, after) == (True, "full add")


@both_stages
@pytest.mark.parametrize(
    ("fill", "dtype"),
    [
        (0.1, torch.float16),
        (0.1, torch.float64),
        (2**62 + 1, torch.int64),
        (True, torch.bool),
        (torch.nan, torch.bfloat16),
    ],
)
def test_dtype_and_value_are_kept_exactly(stage, fill, dtype):
    assert fold(lambda: torch.full((6,), fill, dtype=dtype).view(2, 3), stage=stage) == ("full view", "full")


def test_the_device_is_kept():
    module = torch.fx.symbolic_trace(lambda x: x.new_ones(6, device="meta").view(2, 3))
    FakeTensorProp(module).propagate(matrix())
    ConstantFolding()(module.graph)
    module.recompile()
    assert (ops(module), module(matrix()).device.type) == ("full", "meta")


@both_stages
def test_a_producer_with_another_user_stays(stage):
    def program(x):
        ones = torch.ones(3)
        return x + ones.unsqueeze(0), x * ones

    assert fold(program, matrix(), stage=stage) == ("ones unsqueeze add mul", "ones full add mul")


def test_a_step_that_cannot_fold_does_not_stop_the_next():
    assert fold(lambda: torch.ones(3).expand(2, 3).reshape(6)) == ("ones expand reshape", "full")


@both_stages
def test_zero_strides_that_only_a_sum_sees_go_and_the_metadata_follows(stage):
    assert fold(lambda: torch.ones(3).expand(2, 3).t().sum(0), stage=stage) == ("ones expand t sum", "full t sum")


def producer_is_an_output(x):
    ones = torch.ones(3)
    return ones, x + ones.unsqueeze(0)


def written_before(x):
    ones = torch.ones(6)
    ones.add_(1)
    return x + ones.view(2, 3)


def written_through_the_view(x):
    zeros = torch.zeros(6)
    zeros.view(2, 3).add_(x)
    return zeros + 1


def restructured(x):
    view = torch.ones(6).view(2, 3)
    total = x + view
    view.unsqueeze_(0)
    return total, view + 1


def outputs_alias(x):
    ones = torch.ones(6)
    return ones.view(2, 3), ones.view(3, 2)


REFUSALS = {
    **{each.__name__: each for each in (producer_is_an_output, written_before, written_through_the_view)},
    **{each.__name__: each for each in (restructured, outputs_alias)},
    "zero strides in an output": lambda x: torch.ones(3).expand(2, 3),
    "zero strides decide a layout": lambda x: torch.ones(1).expand(3, 2) * x.t(),
    "not a constant": lambda x: torch.arange(6).view(2, 3),
    "several values": lambda x: torch.tensor([1.0, 2.0]).unsqueeze(0),
    "a computed value": lambda x: torch.full((6,), x.sum().item()).view(2, 3),
    "a value that overflows": lambda x: torch.tensor(1e39).expand(3) + x,
    "a view of the bits": lambda x: torch.ones(6).view(torch.int32),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refuses(refusal):
    before, after = fold(REFUSALS[refusal], matrix())
    assert before == after


@both_stages
def test_refuses_a_symbolic_shape(stage):
    before, after = fold(lambda x: x + torch.ones(1).expand(x.size(0), 1), matrix(), stage=stage, dynamic=True)
    assert before == after == "ones expand add"


def test_refuses_a_constant_that_requires_a_gradient():
    module = torch.fx.symbolic_trace(lambda x: x.new_ones(6, requires_grad=True).view(2, 3))
    with torch._subclasses.FakeTensorMode():
        ones = torch.ones(6, requires_grad=True)
        _, made, view, _ = module.graph.nodes
        made.meta["example_value"], view.meta["example_value"] = ones, ones.view(2, 3)
    assert not ConstantFolding().is_applicable(module.graph)


@both_stages
def test_nested_blocks(stage):
    def program(x):
        def inner():
            return torch.cond(x.sum() > 9, lambda: x + torch.ones(6).view(2, 3), lambda: -x)

        def body(i, total):
            return i + 1, total * torch.tensor(2.0).expand(2, 3)

        chosen = torch.cond(x.sum() > 0, inner, lambda: torch.zeros(6).view(2, 3))
        return torch.while_loop(lambda i, total: i < 2, body, (torch.zeros((), dtype=torch.int64), chosen))[1]

    before, after = fold(program, matrix(), stage=stage)
    assert (before.count("view"), before.count("expand")) == (2, 1)
    assert (after.count("full"), "view" in after, "expand" in after) == (3, False, False)
