"""Each thing that a Target declares changes the verdict, or the graphs that the pass is given."""

import contextlib
import operator
from dataclasses import replace

import planted
import pytest
import torch
from building import parse
from faults import FAULTS, NEGATION

from magi_fuzz import FaultFound, NothingTested, Target, UsageError, check, fuzz, import_program


@torch.library.custom_op("test_target::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def doubled(x):
    y = x + 1
    double_(y)
    return y


def kind_of(program, target):
    try:
        return "passed" if check(program, target, stage=None if target.stage else "dynamo") else "idle"
    except FaultFound as fault:
        return fault.kind


def retarget(old, new):
    def run(graph):
        for node in graph.nodes:
            node.target = new if node.target == old else node.target

    return run


def test_the_context_is_around_construction_and_each_call_with_its_arguments():
    depth, seen = [], []

    @contextlib.contextmanager
    def context():
        depth.append(1)
        yield
        depth.pop()

    def factory():
        seen.append(len(depth))
        return lambda graph, a, b: seen.append((len(depth), a, b))

    assert kind_of(NEGATION, Target(factory=factory, context=context, args=[1], kwargs={"b": 2})) == "idle"
    assert seen == [1, (1, 1, 2)]


def test_passes_before_make_the_graph_and_are_not_under_test():
    assert kind_of(NEGATION, Target(retarget(torch.abs, "abs"))) == "idle"
    assert kind_of(NEGATION, Target(planted.idle, before=[retarget(operator.neg, torch.abs)])) == "idle"
    assert (
        kind_of(NEGATION, Target(retarget(torch.neg, torch.abs), before=[retarget(operator.neg, torch.neg)])) == "value"
    )


def test_passes_after_finish_its_work_and_do_not_count_as_firing():
    half_done = retarget(operator.neg, torch.abs)
    assert kind_of(NEGATION, Target(half_done, after=[retarget(torch.abs, torch.neg)])) == "passed"
    assert kind_of(NEGATION, Target(planted.idle, after=[half_done])) == "idle"


def test_a_graph_outside_the_contract_is_left_alone():
    assert kind_of(NEGATION, Target(planted.value, accepts=lambda gm: False)) == "idle"


@pytest.mark.parametrize("name", ["dtype", "stride", "alias", "stale_meta", "unstable", "bakes_in_sizes"])
def test_a_waived_kind_is_no_fault(name):
    kind, case = FAULTS[name]
    assert kind_of(case.program, Target(getattr(planted, name), waive=[kind])) == "passed"


def test_waiving_one_kind_leaves_the_others():
    both = planted._negations(lambda x: x.double())
    assert kind_of(NEGATION, Target(both, waive=["dtype"])) == "value"


@pytest.mark.parametrize(
    ("allowed", "kind"), [({"rtol": 0.02}, "passed"), ({"atol": 0.03}, "passed"), ({"rtol": 0.005}, "value")]
)
def test_a_tolerance(allowed, kind):
    assert kind_of(NEGATION, Target(planted._negations(lambda x: x * -1.01), **allowed)) == kind


def test_idempotence_is_checked_when_declared():
    def grows_again(graph):
        retarget(torch.neg, torch.negative)(graph)
        retarget(operator.neg, torch.neg)(graph)

    assert kind_of(NEGATION, Target(grows_again)) == "passed"
    assert kind_of(NEGATION, Target(grows_again, idempotent=True)) == "unstable"


def test_a_guard_that_is_dropped_protects_nothing():
    program = FAULTS["bakes_in_sizes"][1].program
    assert kind_of(program, Target(planted.specialises_sizes)) == "passed"
    assert kind_of(program, Target(planted.specialises_sizes, drops_guards=True)) == "guard"


def test_dtypes_gradients_and_custom_ops_shape_the_programs():
    inputs, targets = [], set()

    def look(graph):
        inputs.extend(node.meta["example_value"] for node in graph.find_nodes(op="placeholder"))
        targets.update(node.target for node in graph.nodes)

    with pytest.raises(NothingTested):
        fuzz(
            Target(look, stage="dynamo", dtypes=[torch.float16], gradients=False, custom_ops=[double_]),
            cases=18,
            seed=1,
        )
    assert {(x.dtype, x.requires_grad) for x in inputs} == {(torch.float16, False)}
    assert torch.ops.test_target.double_.default in targets


def test_shrinking_keeps_to_the_dtypes():
    with pytest.raises(FaultFound) as found:
        fuzz(Target(planted.value, stage="dynamo", dtypes=[torch.bfloat16]), cases=500, seed=1)
    assert {x.dtype for x in found.value.program.example_inputs()} == {torch.bfloat16}


@pytest.mark.parametrize(("v2", "name"), [(False, "auto_functionalized"), (True, "auto_functionalized_v2")])
def test_inductor_settings_choose_the_wrapper_of_a_mutating_op(v2, name):
    def skip_the_write(graph):
        (node,) = graph.find_nodes(op="call_function", target=getattr(torch.ops.higher_order, name))
        for user in list(node.users):
            user.replace_all_uses_with(node.all_input_nodes[0])

    target = Target(skip_the_write, stage="post-grad", inductor={"enable_auto_functionalized_v2": v2})
    # Inexact, so that the noise envelope has to run the custom op as well.
    assert kind_of(import_program(doubled, torch.tensor([0.1, 0.7])), target) == "value"


def test_another_hook_comes_before_inductors_own_patterns():
    program, seen = parse("return x @ x + y", x=[[1.0, 2.0], [3.0, 4.0]], y=[1.0, 2.0]), []
    target = Target(lambda graph: seen.append("addmm" in str(graph)), stage="post-grad")
    for each in (target, replace(target, hook="post_grad_custom_pre_pass")):
        kind_of(program, each)
    assert seen == [True, False]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"waive": ["strides"]}, "the kinds are"),
        ({"dtypes": [torch.uint16]}, "dtypes must be"),
        ({"factory": list}, "either the pass or a factory"),
        ({"context": torch.no_grad()}, "give a function"),
        ({"inductor": {"pattern_macher": False}}, "Did you mean pattern_matcher"),
        ({"hook": "joint_custom_pre_pass"}, "has no hook"),
        ({"custom_ops": [print]}, "is not an op"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises((ValueError, UsageError), match=message):
        kind_of(NEGATION, Target(planted.sound, **fields))
