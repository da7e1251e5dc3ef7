"""Faults that are easy to overlook, and sound results that are easy to blame."""

import dataclasses
import math
import operator

import pytest
import torch
import torch.nn.functional as F
from building import at_sizes, parse
from faults import NEGATION
from torch._inductor.constant_folding import constant_fold
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.passes.split_module import split_module

from magi_fuzz import FaultFound, NothingTested, Target, UsageError, check, import_program
from magi_fuzz.oracles.observation import cotangent
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.targets.loading import name_pass
from magi_fuzz.trial.verdict import Case, Outcome, TargetName

aten = torch.ops.aten


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def fault(program, the_pass, stage="aten", **options):
    with pytest.raises(FaultFound) as found:
        check(program, the_pass, stage=stage, **options)
    return found.value


def case_of(judge, program, the_pass, stage, backend="eager"):
    return Case(program, TargetName((name_pass(the_pass, judge.root),), stage), backend)


def retarget(old, new):
    def run(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=old)[-1:]:
            node.target = new

    return run


def on_tangents(change):
    def run(graph: torch.fx.Graph):
        tangents = [node for node in graph.find_nodes(op="placeholder") if node.name.startswith("tangents")]
        users = {user: None for tangent in tangents for user in tangent.users}
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            new = {old: proxy.node for old, proxy in zip(tangents, change(*map(torch.fx.Proxy, tangents)), strict=True)}
        for user in users:
            user.args = torch.fx.map_arg(user.args, lambda node: new.get(node, node))

    return run


@pytest.mark.parametrize(
    ("source", "size", "change"),
    [
        ("return (x * y).sum()", 2, lambda *tangents: [each * 0 + 1 for each in tangents]),
        ("return x * 2, y * 4", 3, lambda *tangents: tangents[::-1]),
        ("return x * y", 6, lambda *tangents: [each.roll(3) for each in tangents]),
        ("return x * y", 26, lambda *tangents: [each.roll(13) for each in tangents]),
        ("return x * y", 2, lambda *tangents: [each.abs() for each in tangents]),
    ],
)
def test_a_backward_graph_must_use_its_tangents(source, size, change):
    program = parse(source, x=leaf(*[1.0] * size), y=leaf(*[1.0] * size))
    assert fault(program, on_tangents(change)).kind == "gradient"


def test_the_cotangents_that_saved_cases_rest_on_never_change():
    assert cotangent(torch.empty(3, 5), 1).flatten().tolist()[10:] == [0.5, 4, 1.5, 3, 6]


def test_a_changed_constant_is_seen_and_a_sound_change_in_place_is_not_blamed():
    def constants(gm):
        return [getattr(gm, node.target) for node in gm.graph.find_nodes(op="get_attr")]

    def spoils(gm):
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            constants(gm)[0].add_(100)

    def negates(gm):
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            constants(gm)[0].neg_()
        retarget(aten.add.Tensor, aten.sub.Tensor)(gm.graph)

    program = parse("return x + torch.tensor([1.0, 2.0])", x=[1.0, 1.0])
    assert fault(program, spoils).kind == "value"
    assert check(program, negates, stage="aten")


@pytest.mark.parametrize("spoil", [torch.t, lambda value: value.to("meta")])
def test_wrong_strides_or_device_in_the_metadata(spoil):
    def run(graph: torch.fx.Graph):
        (node,) = graph.find_nodes(op="call_function", target=aten.neg.default)
        node.meta["val"] = spoil(node.meta["val"])

    assert fault(parse("return -x + 1", x=[[1.0, 2.0], [3.0, 4.0]]), run).kind == "stale-meta"


def test_a_write_outside_a_view_but_inside_its_storage():
    def run(graph: torch.fx.Graph):
        (x,) = graph.find_nodes(op="placeholder")
        with graph.inserting_before(graph.output_node()):
            torch.fx.Proxy(x).as_strided((1,), (1,), 1).zero_()

    found = fault(parse("return -x", x=TensorInput("float32", (2,), (1.0, 2.0, 3.0), strides=(2,))), run, "dynamo")
    assert (found.kind, "the storage of x" in str(found)) == ("mutation", True)


@pytest.mark.parametrize("fill", [torch.finfo(torch.float32).min, -1e9, -1e4])
def test_an_additive_mask_hides_nothing(fill):
    def program(scores, keep, h):
        return h + (scores + (1.0 - keep) * fill).softmax(-1)

    masked = import_program(program, torch.tensor([0.5, 1.1, 2.3]), torch.tensor([1.0, 1, 0]), torch.full((3,), 0.1))
    assert fault(masked, retarget(aten.add.Tensor, aten.sub.Tensor)).kind == "value"


def test_a_tie_hides_only_what_depends_on_it():
    def program(x, y):
        indices = y.topk(3).indices
        return torch.cat([-x, indices.float()]), indices

    tied = import_program(program, torch.tensor([1.0, 2.0]), torch.tensor([5.0, 1.0, 1.0]))
    assert fault(tied, retarget(aten.neg.default, aten.abs.default)).kind == "value"


def split_in_two(gm: torch.fx.GraphModule):
    position = {node: index for index, node in enumerate(gm.graph.nodes)}
    return split_module(gm, gm, lambda node: position[node] // 2, keep_original_order=True)


def folded(gm: torch.fx.GraphModule):
    return split_const_subgraphs(gm)


def wrapped(gm: torch.fx.GraphModule):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = gm

        def forward(self, *inputs):
            return self.inner(*inputs)

    return Wrapper()


ASSERTING = parse("torch._assert_async(x.sum() > 0, 'no'); return x + torch.ones(2) * 3", x=leaf(1.0, 2.0))


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
@pytest.mark.parametrize("the_pass", [split_in_two, folded, wrapped])
def test_a_result_is_run_as_its_user_would(judge, the_pass, stage):
    verdict = judge.real(case_of(judge, ASSERTING, the_pass, stage, "aot-eager"))
    assert (verdict.outcome, verdict.failure, verdict.compiled) == (Outcome.PASSED, None, True)


def test_a_hook_on_the_result_and_an_assertion_lost_in_a_submodule_are_seen():
    def hooks(gm):
        gm.register_forward_hook(lambda module, inputs, outputs: (outputs[0] + 1,))

    def loses(gm):
        for part in (gm := split_in_two(gm)).children():
            for node in part.graph.find_nodes(op="call_function", target=torch._assert_async):
                part.graph.erase_node(node)
        return gm

    assert [fault(ASSERTING, each, "dynamo").kind for each in (hooks, loses)] == ["value", "invalid-graph"]


@pytest.mark.parametrize("stage", ["pre-grad", "joint", "post-grad"])
def test_what_only_python_could_not_run_is_no_fault_at_inductors_stages(stage):
    class Scale(float):
        def __repr__(self):
            return "<a scale>"

    def run(graph: torch.fx.Graph):
        for node in [node for node in graph.nodes if node.target in (aten.neg.default, operator.neg)]:
            (size,) = node.meta.get("val", node.meta.get("example_value")).shape
            with graph.inserting_before(node):
                same = graph.call_function(aten.reshape.default, (node.args[0], [size]))
            node.target, node.args = aten.mul.Tensor, (same, Scale(-1))

    assert check(at_sizes("return -x", 2, 3), run, stage=stage)


def test_tracing_again_is_not_firing():
    program = import_program(lambda x: F.batch_norm(x, None, None, training=True).relu(), torch.ones(2, 2))
    assert not check(program, Target(torch.fx.symbolic_trace, takes="module"), stage="dynamo")


def test_what_surrounds_a_pass_is_never_a_finding():
    def fails(gm):
        raise NotImplementedError("no converter")

    with pytest.raises(NothingTested, match="`before` raises NotImplementedError: no converter"):
        check(NEGATION, Target(retarget(aten.neg.default, aten.abs.default), stage="aten", before=[fails]))
    with pytest.raises(UsageError, match=r"`accepts` of .* raises NotImplementedError"):
        check(NEGATION, Target(retarget(aten.neg.default, aten.abs.default), stage="aten", accepts=fails))


@torch.library.custom_op("blind_spots::negate", mutates_args=(), device_types="cuda")
def negate_on_a_gpu(x: torch.Tensor) -> torch.Tensor:
    return -x


def test_an_op_with_no_kernel_for_this_device_is_undecided():
    with pytest.raises(NothingTested, match="blind_spots::negate has no kernel for CPU"):
        check(NEGATION, retarget(aten.neg.default, torch.ops.blind_spots.negate.default), stage="aten")


def wrong_when_compiled(x):
    return x if type(x) is not torch.Tensor else -x


def test_the_compilers_own_fault_does_not_clear_the_pass(judge):
    program = parse("return y.tanh(), -x", x=[1.0], y=[1.0])
    case = case_of(
        judge, program, retarget(operator.neg, wrong_when_compiled), "dynamo", "tests/support/planted.py:both"
    )
    failure = judge.real(case).failure
    assert (failure.blame, failure.difference.place.index) == ("pass", 1)


def test_a_signed_zero_does_not_hide_a_later_call(judge):
    calls = [parse("return -x", x=values).calls[0] for values in ([0.0], [-1.0])]

    def run(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=operator.neg):
            node.target = lambda x: 0 - x.abs()

    failure = judge.real(case_of(judge, dataclasses.replace(NEGATION, calls=tuple(calls)), run, "dynamo")).failure
    assert (failure.kind, failure.call) == ("value", 1)


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_a_pass_that_makes_a_program_uncompilable_is_blamed(judge, stage):
    def negate(x):
        return -x if x.sum() > 0 else x.neg()

    the_pass = retarget(operator.neg if stage == "dynamo" else aten.neg.default, negate)
    failure = judge.real(case_of(judge, NEGATION, the_pass, stage, "aot-eager")).failure
    assert (failure.kind, failure.blame, "refuses" in failure.difference.title) == ("crash", "pass", True)


def test_constants_that_share_storage_still_do_when_they_are_judged():
    program = parse("a = torch.tensor([1.0, 2.0])\nreturn x + 1, a, a.narrow(0, 1, 1)", x=[1.0])
    assert check(program, Target(constant_fold), stage="aten")


def floors_the_quotient(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_function", target=operator.floordiv):
        node.target = lambda x, y: (x / y).floor()


def test_one_op_on_inputs_is_held_to_the_exact_answer():
    """0.1 is a little more in float32, and so goes into 1 only nine times."""
    assert "is 10.0, expected 9.0" in str(
        fault(parse("return x // y", x=[1.0], y=[0.1]), floors_the_quotient, "dynamo")
    )
    with pytest.raises(NothingTested, match="rounding could change"):
        check(parse("return x.sqrt() // y", x=[1.0], y=[0.1]), floors_the_quotient, stage="dynamo")


def test_a_remainder_may_still_round_as_a_difference_does():
    def by_difference(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_method", target="remainder"):
            node.op, node.target = "call_function", lambda x, y: x - y * (x // y)

    x, y = torch.tensor([7.3, 2.2]).half(), torch.tensor([1.7, 0.61]).half()
    assert check(parse("return x.remainder(y)", x=x, y=y), by_difference, stage="dynamo")


def test_a_pool_may_take_any_of_its_ties_but_nothing_else():
    def mirrored(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=F.max_pool2d):
            node.target = lambda x, size: F.max_pool2d(x.flip(-1), size)

    def averaged(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=F.max_pool2d):
            node.target = lambda x, size: F.max_pool2d(x, size).detach() + (x.mean() - x.mean().detach())

    with pytest.raises(NothingTested, match="any of its ties"):
        check(parse("return F.max_pool2d(x, (1, 2))", x=leaf([[1.0, 1.0]])), mirrored, stage="dynamo")
    with pytest.raises(NothingTested, match="any of its ties"):
        check(parse("return F.max_pool2d(x, (1, 2))", x=leaf([[math.nan, math.nan]])), mirrored, stage="dynamo")
    assert fault(parse("return F.max_pool2d(x, (1, 2))", x=leaf([[1.0, 2.0]])), averaged, "dynamo").kind == "gradient"


def test_a_gradient_at_nan_is_open_only_where_eager_has_two():
    def masked(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=F.hardshrink):
            node.target = lambda x: x * (x.abs() > 0.5)

    with pytest.raises(NothingTested, match="gradient at a NaN"):
        check(parse("return F.hardshrink(x)", x=leaf([math.nan, 1.0])), masked, stage="dynamo")

    def detached(graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=F.hardshrink):
            node.target = lambda x: F.hardshrink(x).detach() + x.nan_to_num() * 0

    assert fault(parse("return F.hardshrink(x)", x=leaf([math.nan, 1.0])), detached, "dynamo").kind == "gradient"


def test_a_result_may_be_more_exact_than_eager_with_its_float32_constant():
    def with_slope(slope):
        def rewrite(graph: torch.fx.Graph):
            for node in graph.find_nodes(op="call_function", target=F.hardsigmoid):
                node.target = lambda x, **_: x * slope + 0.5

        return rewrite

    program = parse("return F.hardsigmoid(x)", x=torch.zeros(1, dtype=torch.float64, requires_grad=True))
    assert check(program, with_slope(1 / 6), stage="dynamo")
    assert fault(program, with_slope(0.1667), "dynamo").kind == "gradient"
