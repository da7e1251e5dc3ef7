"""Each oracle can fail, on a directly built graph and in the real torch.compile, and the blame is right."""

from dataclasses import replace

import pytest
import torch
from building import at_sizes, parse
from faults import FAULTS, NEGATION, planted

from magi_fuzz.backends.backend import Backend, Toolchain
from magi_fuzz.backends.registry import BACKENDS
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.trial.verdict import Case, Outcome, TargetName

MISCOMPILER = "tests/support/planted.py:miscompiling_backend"


def test_every_kind_has_a_planted_fault():
    assert {kind for kind, _ in FAULTS.values()} == set(KINDS)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_blamed_on_the_pass(judge, name):
    kind, case = FAULTS[name]
    judge = replace(judge, timeout=0.3) if kind == "hang" else judge
    for verdict in filter(None, (judge.direct(case, check_stability=True), judge.real(case))):
        assert (verdict.failure.kind, verdict.failure.blame) == (kind, "pass")


@pytest.mark.parametrize("name", [name for name, (_, case) in FAULTS.items() if case.target.stage == "dynamo"])
def test_a_sound_pass_clears_the_same_program(judge, name):
    case = replace(FAULTS[name][1], target=planted("sound"))
    verdict = judge.direct(case, check_stability=True) or judge.real(case)
    assert verdict.outcome in (Outcome.PASSED, Outcome.IDLE) or verdict.both_raise


def test_a_pass_that_guards_the_sizes_that_it_relies_on_is_sound(judge):
    case = replace(FAULTS["bakes_in_sizes"][1], target=planted("specialises_sizes"))
    assert judge.real(case).outcome is Outcome.PASSED


def test_a_later_call_that_is_wrong_by_itself_is_no_guard_fault(judge):
    first, second = (parse("return -x", x=values) for values in ([-1.0, -2.0], [1.0, 2.0, 3.0]))
    program = replace(first, calls=first.calls + second.calls, dynamic=True)
    failure = judge.real(Case(program, planted("value"))).failure
    assert (failure.kind, failure.call) == ("value", 1)


def test_a_backend_that_bakes_in_sizes_has_a_guard_fault(judge):
    case = Case(at_sizes("return x / x.size(0)", 2, 3), TargetName(), "tests/support/planted.py:size_baking_backend")
    failure = judge.real(case).failure
    assert (failure.kind, failure.difference.symptom, failure.blame) == ("guard", "value", "compiler")


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
@pytest.mark.parametrize(
    "source",
    [
        "return torch.cond(x.sum() > 4, lambda: x.contiguous() + torch.ones(2).view(1, 2).sum(), lambda: -x)",
        "return torch.while_loop(lambda i, a: i < 2, lambda j, b: (j + 1, b * torch.ones(1).expand(2).sum()),"
        " (torch.zeros((), dtype=torch.int64), x))",
        "return x[x > 1].neg() + torch.ones(1).view(())",
    ],
)
def test_control_flow_and_sizes_go_through_both_lanes(judge, stage, source):
    verdict = judge.real(Case(at_sizes(source, 2, 3), TargetName(("constant-folding",), stage), "aot-eager"))
    assert (verdict.outcome, verdict.fired, verdict.compiled) == (Outcome.PASSED, True, True)


def test_a_pass_that_changes_nothing_is_idle(judge):
    case = Case(NEGATION, planted("idle"))
    assert [(v.outcome, v.fired) for v in (judge.direct(case), judge.real(case))] == [(Outcome.IDLE, False)] * 2


def test_a_failure_that_remains_without_the_pass_is_the_compilers(judge):
    program = parse("return (-x).tanh()", x=[1.0, 2.0])
    for target in (planted("sound"), TargetName()):
        failure = judge.real(Case(program, target, MISCOMPILER)).failure
        assert (failure.kind, failure.blame) == ("value", "compiler")


def test_a_failure_that_needs_both_the_pass_and_a_compile_is_the_passes(judge):
    case = Case(NEGATION, planted("only_when_compiled"))
    assert judge.real(case).outcome is Outcome.PASSED
    verdict = judge.real(replace(case, backend="aot-eager"))
    assert (verdict.failure.blame, verdict.compiled) == ("pass", True)


def test_a_pass_is_not_blamed_for_a_stock_backends_mistake_on_its_correct_graph(judge, monkeypatch):
    def drops_the_method(module, example_inputs):
        for node in module.graph.find_nodes(op="call_method", target="neg"):
            node.target = "clone"
        module.recompile()
        return module.forward

    monkeypatch.setitem(BACKENDS, "stock", Backend("stock", lambda device: Toolchain(drops_the_method)))
    assert judge.real(Case(NEGATION, TargetName(), "stock")).failure is None
    assert judge.real(Case(NEGATION, planted("sound"), "stock")).failure.blame == "compiler"


@pytest.mark.parametrize("result", ["v - (v + 0.1)", "3 * (v - 0.1)", "x * ((1000.0 - (v - 0.3)) - 1000.0)"])
def test_python_arithmetic_that_torch_simplifies_is_rounding(judge, result):
    program = parse(f"v = s.item(); return {result}", s=torch.tensor(0.5), x=torch.ones(1).double())
    assert judge.real(Case(program, TargetName(), "inductor")).outcome is Outcome.PASSED


def test_python_arithmetic_done_in_float32_is_a_fault(judge):
    program = parse("return x * (s.item() + 0.1)", s=torch.tensor(0.5), x=torch.ones(1).double())
    assert (
        judge.real(Case(program, TargetName(("examples/naive_remove_item.py:run",), "dynamo"))).failure.kind == "value"
    )


def test_undefined_behaviour_is_never_a_finding(judge):
    program = parse("return (-x).to(torch.int8)", x=[1e9])
    assert judge.real(Case(program, planted("dtype"))).outcome is not Outcome.FAILED
    assert judge.real(Case(program, planted("raises"))).outcome is Outcome.INVALID


@pytest.mark.parametrize("source", ["return x.sum(n.item())", "x.unfold(1, 2, 1).add_(n); return x"])
def test_what_torch_does_not_support_is_refused_and_no_finding(judge, source):
    program = parse(source, x=[[1.0, 2.0]], n=torch.tensor(1))
    assert judge.real(Case(program, TargetName(), "aot-eager")).outcome is Outcome.REFUSED


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_the_backend_is_given_the_forward_and_the_backward_graph(judge, stage):
    program = parse("return y * (x + x.item()).item()", x=torch.tensor(1), y=torch.ones(2, requires_grad=True))
    verdict = judge.real(Case(program, TargetName(("remove-item",), stage), "inductor"), explain=True)
    assert (verdict.outcome, len(verdict.generated_code)) == (Outcome.PASSED, 3)


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
@pytest.mark.parametrize("backend", ["aot-eager", "inductor"])
def test_the_built_in_pass_goes_through_each_backend(judge, stage, backend):
    program = parse(
        "return x * (s.item() + 100)", x=torch.ones(2, requires_grad=stage == "dynamo"), s=torch.tensor([100]).char()
    )
    verdict = judge.real(Case(program, TargetName(("remove-item",), stage), backend))
    assert (verdict.outcome, verdict.fired, verdict.compiled) == (Outcome.PASSED, True, True)
