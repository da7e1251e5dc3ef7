"""The CUDA path. Each test that can also runs on the host, which rehearses it where there is no GPU."""

import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from building import generated, parse
from faults import FAULTS, NEGATION, planted
from kernel_building import launches
from saving import save

from magi_fuzz.backends.precision import CUDA_SETTINGS, settings_for
from magi_fuzz.corpus.script import repro_script
from magi_fuzz.corpus.store import read_case
from magi_fuzz.program.inputs import Fill, Shared, TensorInput
from magi_fuzz.program.tensors import materialise, storage_key
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName
from magi_fuzz.workers.local import LocalHost

GPU = "cuda:0"


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", on_gpu(GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def worker(pytestconfig):
    with LocalHost(pytestconfig.rootpath) as host, host.worker("inductor") as started:
        yield started


def placed(case, device):
    return replace(case, device=device, torch_config=settings_for(device))


def test_inputs_keep_their_values_strides_and_sharing(device):
    call = {
        "x": TensorInput("bfloat16", (3, 2), Fill(20, 1, -99, 99, 7), strides=(2, 6), offset=3, requires_grad=True),
        "y": TensorInput("int64", (4,), (2**63 - 1, -(2**63), 0, 5)),
        "z": TensorInput("int64", (2, 2), Shared("y"), strides=(0, 1), offset=2),
    }
    moved = materialise(call, device)
    for host, there in zip(materialise(call), moved, strict=True):
        assert there.device == torch.device(device)
        assert torch.equal(host, there.cpu())
        assert (host.stride(), host.storage_offset()) == (there.stride(), there.storage_offset())
    assert moved[0].is_leaf and moved[0].requires_grad
    assert storage_key(moved[1]) == storage_key(moved[2])


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_a_sound_pass_is_cleared(judge, device, stage):
    cases = [Case(p, TargetName(("remove-item",), stage)) for p in generated(150, "device", theme="python-scalar")]
    verdicts = list(filter(None, (judge.direct(placed(case, device)) for case in cases)))
    assert [verdict.failure for verdict in verdicts if verdict.failure] == []
    assert sum(verdict.outcome is Outcome.PASSED for verdict in verdicts) >= 10


@pytest.mark.parametrize(
    ("source", "shape"),
    [("return x.sum()", (70001,)), ("return x.softmax(1)", (3, 1025)), ("return (x @ x.t()).tanh()", (129, 257))],
)
def test_rounding_across_block_boundaries_raises_no_alarm(worker, device, source, shape):
    x = TensorInput("float32", shape, Fill(torch.Size(shape).numel(), 5, -3000, 3000, 1000))
    verdict = worker.judge(placed(Case(parse(source, x=x), TargetName(), "inductor"), device), 30)
    assert (verdict.failure, verdict.compiled) == (None, True)


@pytest.mark.parametrize(
    ("name", "device"),
    [("feigns_out_of_memory", "cpu"), ("feigns_no_room_for_a_kernel", "cpu"), on_gpu("allocates_a_petabyte", GPU)],
    indirect=["device"],
)
def test_running_out_of_memory_is_no_finding(worker, name, device):
    verdict = worker.judge(placed(Case(NEGATION, planted(name)), device), 10)
    assert (verdict.outcome, verdict.reason) == (Outcome.UNDECIDED, "out of memory")


def test_a_script_pins_the_settings_and_reproduces_on_its_device(judge, device, repository, tmp_path):
    case = replace(FAULTS["value"][1], device=device, torch_config=CUDA_SETTINGS)
    script = tmp_path / "case.py"
    script.write_text(repro_script(Suspect(case, judge.real(case).failure), repository, script, 10, 1 << 30))
    assert "torch.backends.cuda.matmul.allow_tf32 = False" in script.read_text()
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1


@pytest.mark.gpu
def test_a_gpu_confirms_an_emulated_finding(project, command):
    path = save(project, "value", case={"backend": "emulated-gpu"})
    assert read_case(path).emulated
    assert command("replay").code == 1
    assert read_case(path).confirmed_on == torch.cuda.get_device_name(0)


@pytest.mark.gpu
def test_show_prints_a_gpus_kernels(project, command):
    save(project, "sound", case={"backend": "inductor", "device": "cuda"})
    assert "@triton.jit" in command("show 000000").out


@pytest.mark.gpu
def test_kernels_run_compiled_and_agree_with_the_reference(worker):
    for launch in launches(10, "device") + launches(10, "device", large=True):
        verdict = worker.judge(Case(launch, TargetName((), "kernel"), "triton", GPU), 30)
        assert (verdict.outcome, verdict.compiled) == (Outcome.PASSED, True), launch


def test_the_hardware_check_replays_a_copy_of_the_corpus_on_the_gpu(repository, tmp_path):
    check = runpy.run_path(str(repository / "benchmarks/hardware_check.py"))
    (replay,) = [step.line for step in check["steps"]("cuda", tmp_path / "out", tmp_path) if step.name == "replay"]
    cases = [read_case(path) for path in (tmp_path / "corpus").rglob("*.json")]
    assert str(tmp_path / "corpus") in replay
    assert len(cases) > 40 and all(each.case.device == "cuda" or each.emulated for each in cases)
