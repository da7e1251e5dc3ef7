import pytest
import torch
from building import at_sizes, parse

from magi_fuzz.backends import torchscript
from magi_fuzz.errors import Unavailable
from magi_fuzz.trial.verdict import Case, Outcome, TargetName

LAYER = parse("return (x @ w).relu()", x=[[1.0, -2.0]], w=[[3.0], [1.0]])


@pytest.fixture
def run(judge):
    try:
        torchscript.self_check()
    except Unavailable as reason:
        pytest.skip(str(reason))
    return lambda program, *passes: judge.real(
        Case(program, TargetName(passes, "dynamo" if passes else None), "torchscript-onednn")
    )


def test_a_case_is_compiled_when_a_fusion_group_forms(run):
    verdict = run(LAYER)
    assert (verdict.outcome, verdict.compiled) == (Outcome.PASSED, True)
    assert not torch.jit.onednn_fusion_enabled()


def test_a_size_query_inside_a_fusion_after_our_own_pass(run):
    program = at_sizes("b = x + x; n = b.size(); return b.relu(), torch.ones(n)", 2, 3)
    verdict = run(program, "defer-size-check")
    assert (verdict.outcome, verdict.fired, verdict.compiled) == (Outcome.PASSED, True, True)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (parse("return x.flip(0)", x=[1.0, 2.0]), "no oneDNN fusion group formed"),
        (parse("return (x + x).relu()", x=torch.ones(2, requires_grad=True)), "for inference"),
        (parse("return (x + x).relu() * n.item()", x=[1.0], n=torch.tensor(2)), "a number read from a tensor"),
    ],
)
def test_any_other_case_is_not_counted_as_compiled(run, program, reason):
    verdict = run(program)
    assert (verdict.outcome, verdict.compiled) == (Outcome.UNDECIDED, False)
    assert reason in verdict.reason


def test_warming_up_does_not_repeat_a_write(run):
    program = parse("y.add_(1); return (x + x).relu()", x=[1.0], y=[1.0])
    assert run(program).outcome is Outcome.PASSED


def test_a_wrong_result_of_the_frozen_module_is_seen(run, monkeypatch):
    freeze = torch.jit.freeze

    def doubling(module, **options):
        frozen = freeze(module, **options)
        return lambda *inputs: tuple(2 * result for result in frozen(*inputs))

    monkeypatch.setattr(torch.jit, "freeze", doubling)
    assert run(LAYER).failure.kind == "value"


def test_says_so_where_torchscript_is_gone(monkeypatch):
    monkeypatch.delattr(torch.jit, "enable_onednn_fusion", raising=False)
    with pytest.raises(Unavailable, match="TorchScript is deprecated"):
        torchscript.self_check()
