"""What failures shrink to."""

import math
from itertools import islice

import pytest
import torch
from building import at_sizes, generated, parse
from faults import planted

from magi_fuzz.domains.tensor_programs.order import complexity
from magi_fuzz.domains.tensor_programs.rules import EVERYTHING
from magi_fuzz.domains.tensor_programs.steps import renamed
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.inputs import Fill, Shared, TensorInput
from magi_fuzz.program.printer import function_source
from magi_fuzz.reduce.shrinker import Shrinker
from magi_fuzz.trial.subjects.subject import ShrinkJudge
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Phase, Suspect, TargetName, Verdict

FAILURE = Failure(Difference("crash", "planted"), "compiler", Phase.COMPILER)


def shrunk_while(holds, program, deadline=math.inf):
    assert holds(program)
    suspect = Suspect(Case(program, TargetName()), FAILURE)
    verdicts = Verdict(Outcome.PASSED), Verdict(Outcome.FAILED, FAILURE)
    shrinker = Shrinker(suspect, ShrinkJudge(lambda cases: [verdicts[holds(c.program)] for c in cases]), deadline)
    return renamed(shrinker.shrink(EVERYTHING).case.program)


def shrunk_against(judge, case):
    suspect = Suspect(case, (judge.direct(case) or judge.real(case)).failure)
    quick, _ = judge.subject(case.target).shrink_judges(suspect)
    return Shrinker(suspect, quick, math.inf).shrink(EVERYTHING)


def uses(name):
    return lambda program: any(step.name == name for step in program.all_steps)


def test_steps_outputs_inputs_ranks_dtypes_strides_and_values_all_go():
    x = torch.linspace(-3, 3, 24).reshape(2, 3, 4).bfloat16().transpose(0, 2).requires_grad_()
    program = parse("a = x + y; b = a.tanh(); c = b.sum(0, keepdim=True); return a, c * 3", x=x, y=[0.37, 9.1])
    small = shrunk_while(uses("tanh"), program)
    assert function_source(small).split() == ["def", "program(x):", "return", "x.tanh()"]
    assert small.tensor_inputs == [TensorInput("float32", (), (1.0,))]


def test_arguments_shrink():
    small = shrunk_while(uses("clamp"), parse("return torch.clamp(x, min=-1.7, max=300)", x=[1.0]))
    (step,) = small.steps
    assert [*step.args[1:], *step.kwargs.values()] == [1]


def test_a_size_stops_at_the_boundary_that_matters():
    program = parse("return x.sum()", x=TensorInput("float32", (4097,), Fill(4097, 1, -4, 4)))
    small = shrunk_while(lambda program: any(spec.numel > 64 for spec in program.tensor_inputs), program)
    assert small.tensor_inputs[0].shape == (65,)


@pytest.mark.parametrize(
    "needed",
    [lambda spec: spec.dtype == "float16", lambda spec: spec.requires_grad, lambda spec: spec.strides is not None],
)
def test_what_the_failure_needs_stays(needed):
    program = parse("return x.exp() + 1", x=torch.ones(4, 3).half().t().requires_grad_())
    small = shrunk_while(lambda program: any(map(needed, program.tensor_inputs)), program)
    assert len(small.steps) == 1
    assert needed(small.tensor_inputs[0])


def test_a_shared_storage_is_cut_down_to_what_is_read():
    x, y = (
        TensorInput("float32", (), Fill(800, 1, -4, 4), offset=19),
        TensorInput("float32", (), Shared("x"), offset=19),
    )
    small = shrunk_while(
        lambda program: any(isinstance(spec.data, Shared) for spec in program.tensor_inputs),
        parse("return x + y", x=x, y=y),
    )
    assert [(spec.stored, spec.offset) for spec in small.tensor_inputs] == [(1, 0), (0, 0)]


NESTED = (
    "return torch.cond(p, lambda: x * 2, lambda: torch.while_loop(lambda i, a: i < 2,"
    " lambda j, b: (j + 1, (b + 3).tanh().abs()), (torch.zeros((), dtype=torch.int64), x)))"
)


def test_a_branch_and_a_loop_are_replaced_by_their_bodies():
    small = shrunk_while(uses("tanh"), parse(NESTED, p=torch.tensor(False), x=[1.0, 2.0]))
    assert function_source(small).split() == ["def", "program(x):", "return", "x.tanh()"]


def test_a_block_that_the_failure_needs_shrinks_inside():
    def is_nested(program):
        return uses("tanh")(program) and all(step.name != "tanh" for step in program.steps)

    small = shrunk_while(is_nested, parse(NESTED, p=torch.tensor(False), x=[1.0, 2.0]))
    assert len(small.all_steps) == 4, str(small)  # a loop, its test, its count and the op


def test_calls_go_and_those_that_are_needed_shrink():
    def has_two_sizes(program):
        return program.dynamic and len({spec.shape for spec in program.tensor_inputs if spec.numel > 1}) > 1

    small = shrunk_while(has_two_sizes, at_sizes("return (x + 1) / x.size(0)", 7, 5, 9))
    assert (len(small.steps), sorted(spec.shape for spec in small.tensor_inputs)) == (1, [(2,), (3,)])
    assert not shrunk_while(uses("add"), at_sizes("return x + x.size(0)", 7, 5)).dynamic


def test_nothing_undefined_is_ever_judged():
    def holds(program):
        check_defined(program)
        return uses("floordiv")(program) and program.tensor_inputs[0].dtype == "int64"

    assert len(shrunk_while(holds, parse("return (x - y) // (y + 3)", x=[7, 9], y=[0, 2])).steps) == 1


def test_nothing_changes_after_the_deadline():
    program = renamed(parse("return (x + 1).tanh()", x=[5.0]))
    assert shrunk_while(uses("tanh"), program, deadline=0) == program


@pytest.mark.parametrize(("name", "most_ops"), [("value", 1), ("dtype", 1), ("shape", 1), ("alias", 1)])
def test_generated_failures_reach_the_minimum(judge, name, most_ops):
    cases = (Case(program, planted(name)) for program in generated(400, "shrinking", min_ops=6))
    failures = ((case, getattr(judge.direct(case), "failure", None)) for case in cases)
    # Wrong strides alone take more ops: on an input they would show as an alias.
    failing = list(islice((case for case, failure in failures if failure and failure.kind != "stride"), 4))
    assert len(failing) >= 2
    for case in failing:
        small = shrunk_against(judge, case)
        assert complexity(small.case.program) < complexity(case.program)
        assert len(small.case.program.steps) <= most_ops + case.program.mutates, small.case.program


def test_a_failure_does_not_slip_to_another_bug(judge):
    """The second pass has a one-op fault of the same kind, hidden here since its op's result is unused."""
    target = TargetName((*planted("value").passes, *planted("wrong_sine").passes), "dynamo")
    program = parse("x.sin(); a = x + 1; return -a", x=[1.0])
    small = shrunk_against(judge, Case(program, target)).case.program
    assert [step.name for step in small.steps] == ["neg"]


def test_a_second_user_goes_although_the_pass_then_also_erases_a_node(judge):
    program = parse("a = x.abs(); return -a, a + 1", x=[-1.0])
    assert len(shrunk_against(judge, Case(program, planted("tidies_up"))).case.program.steps) == 2
