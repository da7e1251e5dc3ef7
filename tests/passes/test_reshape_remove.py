import functools

import pytest
import torch
from rewriting import before_and_after, matrix, ops
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

import magi_fuzz
from magi_fuzz.passes import ReshapeRemove

remove = functools.partial(before_and_after, ReshapeRemove())
both_stages = pytest.mark.parametrize("stage", ReshapeRemove.stages)


def same_shape(x):
    return x.view(2, 3) + 1


def gated(x):
    flat = x.view(6)
    return (flat * flat.sigmoid()).view(2, 3)


RULES = {
    "the same shape": (same_shape, "add"),
    "the same shape, returned": (lambda x: (x + 1).reshape(2, 3), "add"),
    "a chain": (lambda x: x.view(6).view(1, 6).view(3, 2) + 1, "view add"),
    "a chain that comes back": (lambda x: x.view(6).view(2, 3) + 1, "add"),
    "a pair": (lambda x: (x.view(6).relu() * 2).view(2, 3), "relu mul"),
    "a pair with two ways in": (lambda x: (x.view(6) + (-x).view(6)).view(2, 3), "neg add"),
    "a pair whose opening is used twice": (gated, "sigmoid mul"),
    "a pair with a 0-d operand": (lambda x: (x.view(6) * x.sum()).view(2, 3), "sum mul"),
    "a pair in a pair": (lambda x: x.view(6).neg().view(3, 2).abs().view(6).relu().view(2, 3), "neg abs relu"),
    "a copy before a product": (lambda x: x.t().contiguous().mm(x), "t mm"),
    "a copy before views and a sum": (lambda x: x.t().contiguous().relu().t().sum(0), "t relu t sum"),
    "a memory format": (lambda x: x.expand(2, 2, 2, 3).clone(memory_format=torch.channels_last).sum(1), "expand sum"),
}


@both_stages
@pytest.mark.parametrize("rule", RULES)
def test_a_rule(stage, rule):
    program, expected = RULES[rule]
    before, after = remove(program, matrix(), stage=stage)
    assert before != after == expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda x: x.contiguous() + 1, ("contiguous add", "add")),
        (lambda x: x.view(1, 2, 3).flatten(1) + 1, ("view flatten add", "reshape add")),
        (lambda x: x.view(6).contiguous().view(3, 2) + 1, ("view contiguous view add", "view add")),
    ],
)
def test_spellings_that_only_dynamo_keeps(program, expected):
    assert remove(program, matrix()) == expected


@both_stages
def test_gradients_are_kept(stage):
    before, after = remove(gated, matrix(requires_grad=True), stage=stage)
    assert stage == "aten" or (before, after) == ("view sigmoid mul view", "sigmoid mul")


def copied_then_written(x):
    copy = x.t().contiguous()
    x.add_(1)
    return copy.sum(0)


def the_copy_is_written(x):
    copy = x.t().contiguous()
    copy.add_(1)
    return copy.sum(0)


def another_input_is_written(x, y):
    copy = x.t().contiguous()
    y.add_(1)
    return copy.sum(0)


def restructured(x):
    a = x + 1
    b = a.view(2, 3)
    a.unsqueeze_(0)
    b.unsqueeze_(0)
    return b * 2


def used_between_the_pair(x):
    flat = x.view(6).relu()
    return flat.view(2, 3) + 1, flat.sum(0)


def returned_with_its_source(x):
    a = x + 1
    return a, a.view(2, 3)


def without_gradients(x):
    with torch.no_grad():
        view = x.view(2, 3)
    return view * x


REFUSALS = {
    **{each.__name__: each for each in (copied_then_written, the_copy_is_written, restructured)},
    **{each.__name__: each for each in (used_between_the_pair, returned_with_its_source)},
    "an input, returned": lambda x: x.view(2, 3),
    "a chain whose first copies": lambda x: x.t().reshape(6).view(2, 3),
    "a pair on a permuted tensor": lambda x: x.t().reshape(6).relu().view(3, 2),
    "a pair around a broadcast": lambda x: (x.view(3, 2) + torch.ones(2)).view(2, 3),
    "a pair around a reduction": lambda x: x.view(3, 2).cumsum(0).view(2, 3),
    "a pair that decides promotion": lambda x: (x.sum().half().view(1) * x.sum()).view(()),
    "a layout that is returned": lambda x: x.t().contiguous() + 1,
    "a layout that a view needs": lambda x: x.t().contiguous().view(6).sum(),
    "a user that gathers": lambda x: x.view(2, 3).gather(0, torch.zeros(1, 3, dtype=torch.int64)),
    "a user that indexes": lambda x: x.view(2, 3)[torch.tensor([1]), torch.tensor([2])],
    "a view of the bits": lambda x: x.view(torch.int32) + 1,
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refuses(refusal):
    before, after = remove(REFUSALS[refusal], matrix())
    assert before == after


def test_inputs_may_share_storage():
    before, after = remove(another_input_is_written, matrix(), matrix())
    assert before == after


@pytest.mark.parametrize("program", [without_gradients, lambda x: x.t().contiguous().mm(x)])
def test_refuses_what_autograd_would_see(program):
    before, after = remove(program, matrix(requires_grad=True))
    assert before == after


@both_stages
def test_refuses_a_symbolic_shape(stage):
    before, after = remove(lambda x: x.view(x.size(0), -1) + 1, matrix(), stage=stage, dynamic=True)
    assert before == after == "view add"


def flagged(name, nested=False):
    def prepare(module):
        for each in module.children() if nested else (module,):
            each.meta[name] = True

    return prepare


def reshape_and_copy(x):
    return x.view(2, 3).t().contiguous().sum(0)


def test_a_dynamic_module_keeps_its_reshapes_and_loses_its_conversions():
    assert remove(reshape_and_copy, matrix(), prepare=flagged("dynamic"))[1] == "view t sum"


def test_a_single_op_module_keeps_its_reshapes_only_beside_an_unknown_shape():
    def with_unknown_shape(x):
        return reshape_and_copy(x), x.nonzero()

    assert remove(reshape_and_copy, matrix(), prepare=flagged("single_op"))[1] == "t sum"
    assert remove(with_unknown_shape, matrix(), prepare=flagged("single_op"))[1].startswith("view t sum")
    assert remove(with_unknown_shape, matrix())[1].startswith("t sum")


def branches(x):
    def inner():
        return torch.cond(x.sum() > 9, lambda: same_shape(x), lambda: -x)

    return torch.cond(x.sum() > 0, inner, lambda: x.abs().view(2, 3))


@both_stages
def test_nested_blocks_lose_their_reshapes_but_for_an_output(stage):
    before, after = remove(branches, matrix(), stage=stage)
    assert ("view add" in before, "view add" in after, "abs view" in after) == (True, False, True)


@both_stages
def test_the_output_of_a_block_that_will_be_inlined_goes_too(stage):
    assert "view" not in remove(branches, matrix(), stage=stage, prepare=flagged("inlined", nested=True))[1]


def traced(program):
    module = torch.fx.symbolic_trace(program)
    FakeTensorProp(module).propagate(matrix(), matrix())
    ReshapeRemove()(module.graph)
    module.graph.lint()
    return ops(module)


def test_a_size_query_keeps_its_reshape():
    assert traced(lambda x, y: y.new_ones(x.view(2, 3).size())) == "view size new_ones"


def test_what_gave_the_target_shape_goes_unless_it_is_used():
    def used_again(x, y):
        size = y.size()
        return x.view(size) + y.new_ones(size)

    assert traced(lambda x, y: x.view(y.size()) + 1) == "add"
    assert traced(used_again) == "size new_ones add"


@pytest.mark.parametrize("ordered", [False, True])
def test_a_shape_constant_goes_unless_something_is_ordered_after_it(ordered):
    graph = torch.fx.Graph()
    x, shape = graph.placeholder("x"), graph.get_attr("shape")
    if ordered:
        graph.call_function(torch._assert, (shape, "comes after the shape"))
    graph.output(graph.call_method("neg", (graph.call_method("view", (x, shape)),)))
    module = torch.fx.GraphModule({"shape": (2, 3)}, graph)
    FakeTensorProp(module).propagate(matrix())
    ReshapeRemove()(graph)
    assert ("view" in ops(module), len(graph.find_nodes(op="get_attr"))) == (False, ordered)


def test_the_stride_of_a_dimension_of_size_1_is_kept():
    def program(x, y):
        return torch.einsum("ij,kj->ik", y.view(2).view(2, 1), x)

    imported = magi_fuzz.import_program(program, torch.ones(2, 1), torch.ones(2).as_strided((2, 1), (1, 2)))
    assert not magi_fuzz.check(imported, "reshape-remove", stage="aten")
