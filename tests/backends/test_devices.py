"""Choosing devices, with the number of GPUs made up."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from faults import FAULTS
from saving import save

from magi_fuzz.backends import devices, precision, registry, triton_kernels
from magi_fuzz.errors import DeviceBusy, Unavailable, UsageError
from magi_fuzz.findings.replay import Replayer
from magi_fuzz.program.steps import Step
from magi_fuzz.settings import Settings
from magi_fuzz.workers.gpu_memory import measure_room
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.worker import Worker


@pytest.mark.parametrize(
    ("gpus", "asked", "expected"),
    [
        (0, "auto", ["cpu"]),
        (2, "cpu", ["cpu"]),
        (2, "auto", ["cuda:0", "cuda:1"]),
        (2, "cuda", ["cuda:0", "cuda:1"]),
        (2, "cuda:1", ["cuda:1"]),
    ],
)
def test_usable_devices(monkeypatch, gpus, asked, expected):
    monkeypatch.setattr(devices, "gpu_count", lambda: gpus)
    assert devices.usable_devices(asked) == expected


def test_workers_are_spread_over_the_gpus(tmp_path):
    with LocalHost(tmp_path) as host:
        assert host.seats(("cuda:0", "cuda:1"), 4) == ["cuda:0", "cuda:1"] * 2


def test_the_default_backend(monkeypatch):
    monkeypatch.setattr(registry, "has_triton", lambda: True)
    assert [registry.default_backend(device) for device in ("cpu", "cuda:0")] == ["emulated-gpu", "inductor"]
    monkeypatch.setattr(registry, "has_triton", lambda: False)
    assert registry.default_backend("cpu") == "inductor"


def test_a_case_can_pin_precision_and_nothing_else(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    precision.apply_settings(precision.settings_for("cuda:0"))
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    with pytest.raises(UsageError, match="not a setting"):
        precision.apply_settings({"torch.add": False})


@pytest.mark.parametrize(("name", "confirmed_on"), [("value", "A made-up card"), ("sound", "")])
def test_an_emulated_case_moves_to_a_gpu_and_is_confirmed_only_if_it_fails_there(
    project, judge, monkeypatch, name, confirmed_on
):
    judged = []

    def judge_on_host(worker, case, timeout, explain):
        judged.append(case)
        return replace(judge, root=project).real(replace(FAULTS["value"][1], target=case.target))

    monkeypatch.setattr(Replayer, "gpus", lambda replayer: ["A made-up card"])
    monkeypatch.setattr(Worker, "judge", judge_on_host)
    with Replayer(Settings(project, Path("corpus"))) as replayer:
        result = replayer.replay(save(project, name, case={"backend": "emulated-gpu"}))
    assert [(c.backend, c.device, c.torch_config) for c in judged] == [("inductor", "cuda:0", precision.CUDA_SETTINGS)]
    assert result.confirmed_on == confirmed_on
    assert ("does not happen on" in result.message) == (not confirmed_on)


SWITCHES = [
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.cudnn.fp32_precision = 'tf32'",
]


@pytest.mark.parametrize("switch", SWITCHES)
def test_the_old_and_new_precision_switches_are_left_in_agreement(switch):
    original = precision.read()
    try:
        exec(switch)
        theirs = precision.read()
        precision.apply_settings(precision.settings_for("cuda:0"))
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", False)
        precision.restore(theirs)
        assert precision.read() == theirs
    finally:
        precision.restore(original)
    assert precision.read() == original


def test_every_factory_of_aten_that_a_program_can_call_is_placed():
    def is_factory(schema):
        takes = [(each.name, str(each.type)) for each in schema.arguments]
        return any(name == "device" for name, _ in takes) and not any("Tensor" in kind for _, kind in takes)

    names = {s.name[6:] for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::") and is_factory(s)}
    public = {
        name for name in names if hasattr(torch, name) and not name.startswith(("_", "sparse", "from_", "Generator"))
    }
    # `normal` is also an op on tensors.
    assert {name for name in public if not Step(f"torch.ops.aten.{name}.default", ()).is_factory} == {"normal"}


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("CUDA-capable device(s) is/are busy or unavailable", "nvidia-smi -c DEFAULT"),
        ("invalid device ordinal", "Under MIG"),
        ("out of memory", "nearly full"),
    ],
)
def test_a_gpu_that_takes_no_worker_comes_with_advice(monkeypatch, error, advice):
    def refuse(device):
        raise RuntimeError(f"CUDA error: {error}\nCUDA kernel errors might be asynchronously reported")

    monkeypatch.setattr(torch.cuda, "set_device", refuse)
    with pytest.raises(DeviceBusy, match=advice):
        devices.select("cuda:7")


def test_a_gpu_that_cannot_be_used_is_left_out():
    def free_bytes(device):
        if device == "cuda:1":
            raise DeviceBusy("invalid device ordinal")
        return 6 << 30

    prober, notes = mock.MagicMock(), []
    prober.another().__enter__().jobs().free_bytes = free_bytes
    assert (measure_room(["cuda:0", "cuda:1"], prober, notes), len(notes)) == ({"cuda:0": 2}, 1)


def test_triton_without_a_c_compiler_is_an_error_before_any_case(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-compiler")
    for name in ("inductor", "triton"):
        with pytest.raises(Unavailable, match="C compiler"):
            registry.load_backend(name, "cuda:7", tmp_path)
    monkeypatch.setattr(triton_kernels, "run_launch", mock.Mock(side_effect=OSError("Python.h: No such file")))
    with pytest.raises(Unavailable, match=r"Python\.h"):
        triton_kernels.self_check("cuda:7")


def test_a_run_in_which_every_compile_crashes_is_not_green(project, fuzz):
    (project / "mine.py").write_text("def backend(module, inputs):\n    raise OSError('no compiler')\n")
    result, _ = fuzz(
        "--pass unruly.py:widens --stage dynamo --backend mine.py:backend --workers 1 --seed 1 --cases 160"
    )
    assert (result.code, "Every compile crashed" in result.out) == (3, True)
