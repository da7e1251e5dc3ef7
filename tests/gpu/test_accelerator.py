"""What differs on a second device. Each test runs on the strict test double, and on a GPU where there is one."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from building import parse
from faults import FAULTS, NEGATION

from magi_fuzz.backends.precision import settings_for
from magi_fuzz.corpus.store import read_case
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName
from magi_fuzz.workers.local import LocalHost

QUICK = "--backend eager --workers 1 --seed 1 --no-cache"
STAGES = ["dynamo", "aten"]
PROGRAM = """import torch
import engine

def program(x):
    return -engine.triple(x + 1).sin()

def example_inputs():
    return (torch.arange(4.0, device=engine.DEVICE_TYPE),)
"""


@pytest.fixture
def worker(project, accelerator):
    with LocalHost(project) as host, host.worker(device=accelerator) as started:
        yield started


def on(device, program, spec, stage):
    return Case(program, TargetName((spec,), stage), "eager", device, settings_for(device))


def exit_code(script):
    return subprocess.run([sys.executable, script], capture_output=True).returncode


@pytest.mark.parametrize("stage", STAGES)
def test_run_replay_and_the_script_with_an_op_that_the_host_lacks(project, command, fuzz, accelerator, stage):
    flags = f"--stage {stage} --device {accelerator} {QUICK} --cases 25"
    result, summary = fuzz(f"--pass engine.py:sound {flags}")
    assert (result.code, summary["decided"] > 3, summary["invalid"], summary["findings"]) == (0, True, 0, [])
    result, summary = fuzz(f"--pass engine.py:faulty {flags} --max-findings 1")
    (finding,) = summary["findings"]
    assert (result.code, finding["kind"], finding["ops"], finding["repro_exit_code"]) == (1, "value", 1, 1)
    assert read_case(project / finding["case"]).case.device != "cpu"
    assert [command(f"replay --device {device}").code for device in (accelerator, "auto")] == [1, 1]
    assert exit_code(finding["repro"]) == 1


@pytest.mark.parametrize("stage", STAGES)
def test_check_imports_and_shrinks_a_program_that_needs_the_device(project, command, accelerator, stage):
    (project / "program.py").write_text(PROGRAM)
    flags = f"--stage {stage} --device {accelerator} --backend aot-eager --json summary.json"
    assert command(f"check program.py --pass engine.py:sound {flags}").code == 0
    assert command(f"check program.py --pass engine.py:faulty {flags}").code == 1
    assert [each["ops"] for each in json.loads((project / "summary.json").read_text())["findings"]] == [1]


@pytest.mark.parametrize("stage", STAGES)
def test_generated_programs_and_the_oracles_keep_to_the_device(fuzz, accelerator, stage):
    result, summary = fuzz(f"--pass unruly.py:widens --stage {stage} --device {accelerator} {QUICK} --cases 39")
    assert (result.code, summary["findings"], summary["decided"] >= 30) == (0, [], True), summary["reasons"]


@pytest.mark.parametrize("stage", STAGES)
def test_a_device_side_assert_is_one_finding_and_costs_one_worker(project, fuzz, worker, accelerator, stage):
    sound = on(accelerator, NEGATION, "planted.py:sound_anywhere", stage)
    worker.judge(sound, 10)
    failure = worker.judge(on(accelerator, NEGATION, "engine.py:asserts_on_the_device", stage), 10).failure
    assert (failure.kind, failure.blame, failure.fatal) == ("crash", "pass", True)
    assert (worker.judge(sound, 10).outcome, worker.life) == (Outcome.PASSED, 1)
    (project / "negation.py").write_text(f"import torch\n{NEGATION}")
    flags = f"--stage {stage} --device {accelerator} {QUICK} --example negation.py --cases 3"
    result, summary = fuzz(f"--pass engine.py:asserts_on_the_device {flags}")
    (finding,) = summary["findings"]
    assert (result.code, finding["repro_exit_code"], "breaks the GPU context" in finding["title"]) == (1, 1, True)


def test_a_crash_on_the_device_is_not_replaced_by_another_on_the_host(project, fuzz, accelerator):
    flags = f"--stage dynamo --device {accelerator} {QUICK} --cases 200 --max-findings 1"
    (finding,) = fuzz(f"--pass engine.py:crashes_in_two_ways {flags}")[1]["findings"]
    assert "on the device" in finding["title"]


def test_a_passes_bug_is_saved_for_a_laptop(project, fuzz, accelerator):
    _, summary = fuzz(
        f"--pass planted.py:dtype --stage dynamo --device {accelerator} {QUICK} --cases 200 --max-findings 1"
    )
    assert (summary["devices"], read_case(project / summary["findings"][0]["case"]).case.device) == (
        [accelerator],
        "cpu",
    )


@pytest.mark.parametrize("name", ["value", "dtype", "stride", "alias", "mutation", "wrong_gradient", "wrong_backward"])
def test_a_planted_fault_is_seen(worker, accelerator, name):
    kind, case = FAULTS[name]
    failure = worker.judge(on(accelerator, case.program, f"planted.py:{name}", case.target.stage), 10).failure
    assert (failure.kind, failure.blame) == (kind, "pass")


def test_tf32_is_off_whatever_the_pass_sets_and_however(project, worker, accelerator):
    case = on(accelerator, NEGATION, "engine.py:needs_full_precision", "dynamo")
    verdict = worker.judge(case, 10)
    assert (verdict.outcome, verdict.disturbed) == (Outcome.PASSED, ("float32 precision",))
    wrong = worker.judge(replace(case, target=TargetName(("planted.py:value",), "dynamo")), 10).failure
    script = worker.jobs().script(Suspect(case, wrong), path := project / "case.py", 10, 1 << 30)
    with worker.another() as fresh:
        assert fresh.jobs().run_script(Suspect(case, wrong), script, path, 10) == 0


def test_an_attention_with_no_float64_is_still_judged(worker, accelerator):
    x = torch.arange(256.0).sin().view(1, 2, 16, 8)
    op = "torch.ops.aten._scaled_dot_product_efficient_attention.default"
    step = Step(op, (Ref("x"), Ref("x"), Ref("x"), None, False), {}, ("a", "b", "c", "d"))
    program = replace(parse("return x", x=x), steps=(step,), outputs=("a",))
    rounds, spoils = (
        worker.judge(on(accelerator, program, f"engine.py:{name}_attention", "aten"), 10)
        for name in ("rounds", "spoils")
    )
    assert (rounds.outcome, spoils.failure and spoils.failure.kind) == (Outcome.PASSED, "value")


def test_atens_factories_go_to_the_device(worker, accelerator):
    steps = (
        Step("torch.ops.aten.full.default", ([2], 1.0), {}, "a"),
        Step("torch.ops.aten.arange.default", (2,), {}, "b"),
        Step("operator.add", (Ref("x"), Ref("a")), {}, "c"),
        Step("operator.add", (Ref("c"), Ref("b")), {}, "d"),
        Step("operator.neg", (Ref("d"),), {}, "e"),
    )
    case = on(accelerator, replace(NEGATION, steps=steps, outputs=("e",)), "planted.py:sound", "dynamo")
    assert worker.judge(case, 10).outcome is Outcome.PASSED


def test_a_pass_is_imported_on_its_workers_device_and_inductor_starts_no_pool(project, repository, strict, monkeypatch):
    monkeypatch.setenv("STRICT_DEVICES", "2")
    (project / "engine.py").write_text((repository / "tests/support/engine.py").read_text())
    with LocalHost(project) as host, host.worker(device="strict:1") as worker:
        failure = worker.judge(Case(NEGATION, TargetName(("engine.py:reports",), "post-grad")), 10).failure
    assert "imported on 1, with 1 compile threads" in failure.difference.title


@pytest.mark.parametrize(
    ("variable", "value", "code", "words"),
    [
        ("STRICT_BUSY", "0", 2, "exclusive-process mode"),
        ("STRICT_FREE_BYTES", 1 << 30, 2, "has 1.0 GiB free"),
        ("STRICT_FREE_BYTES", 3 << 30, 0, "holds only 1 of 2 workers"),
    ],
)
def test_a_device_with_no_room_gets_fewer_workers_or_advice(
    project, command, strict, monkeypatch, variable, value, code, words
):
    monkeypatch.setenv(variable, str(value))
    result = command(
        f"run --pass planted.py:sound --stage dynamo --device {strict} --backend eager --workers 2 --cases 39 --seed 1"
    )
    assert (result.code, words in result.out + result.err, "magi-fuzz itself" in result.err) == (code, True, False)
