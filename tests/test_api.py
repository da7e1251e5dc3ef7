import subprocess
import sys

import planted
import pytest
import torch
from building import parse
from faults import NEGATION
from hypothesis import given, settings

import magi_fuzz


def test_fuzz_raises_with_the_shrunk_program():
    with pytest.raises(magi_fuzz.FaultFound, match=r"return -x(.|\n)*seed=1") as found:
        magi_fuzz.fuzz(planted.value, stage="dynamo", cases=500, seed=1)
    assert (found.value.kind, found.value.blame, len(found.value.program.steps)) == ("value", "pass", 1)


def test_fuzz_counts_the_cases_of_a_sound_pass_and_compiles_some():
    target = magi_fuzz.Target(planted.sound, stage="dynamo", examples=[NEGATION])
    summary = magi_fuzz.fuzz(target, cases=4, seed=1, backend="aot-eager")
    assert summary.cases == 4
    assert summary.fired >= summary.compiled > 0


def test_a_pass_can_be_named_as_on_the_command_line():
    assert magi_fuzz.check(parse("return x + n.item()", x=[1.0], n=torch.tensor(2.0)), "remove-item", stage="dynamo")


def test_a_signed_zero_fails_only_when_asked_to():
    program = parse("return -x", x=[0.0])
    assert magi_fuzz.check(program, planted.signed_zero, stage="dynamo")
    with pytest.raises(magi_fuzz.FaultFound):
        magi_fuzz.check(program, planted.signed_zero, stage="dynamo", fail_on=["signed-zero"])


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(magi_fuzz.programs(max_ops=4, dtypes=[torch.float32]))
def test_check_under_hypothesis(program):
    negates = any(step.op == "operator.neg" for step in program.steps)
    assert magi_fuzz.check(program, planted.sound, stage="dynamo") == negates


def test_a_target_can_be_declared_and_the_plugin_loaded_without_torch():
    code = "import sys, magi_fuzz.pytest_plugin; magi_fuzz.Target(print); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
