"""Choosing devices, with the number of GPUs made up."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from faults import FAULTS
from saving import save

from magi_fuzz.backends import devices, registry
from magi_fuzz.campaign.local import LocalHost
from magi_fuzz.campaign.replay import Replayer
from magi_fuzz.campaign.worker import Worker
from magi_fuzz.errors import UsageError
from magi_fuzz.settings import Settings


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
    devices.apply_settings(devices.settings_for("cuda:0"))
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    with pytest.raises(UsageError, match="not a setting"):
        devices.apply_settings({"torch.add": False})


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
    assert [(c.backend, c.device, c.settings) for c in judged] == [("inductor", "cuda:0", devices.CUDA_SETTINGS)]
    assert result.confirmed_on == confirmed_on
    assert ("does not happen on" in result.message) == (not confirmed_on)
