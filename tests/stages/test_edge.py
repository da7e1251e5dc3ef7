"""Stage edge, through the real ExecuTorch. `make test-edge` installs that."""

import importlib.util

import pytest
import torch
from torch import nn

from magi_fuzz import import_program
from magi_fuzz.stages import STAGES

HAS_EXECUTORCH = importlib.util.find_spec("executorch") is not None
PROGRAM = """
import torch
def program(x, w, b): return torch.addmm(b, x.clone(), w.t(), alpha=2), x.clone()
def example_inputs(): return torch.ones(2, 3), torch.ones(2, 3), torch.ones(2)
"""
TRANSFORMS = "executorch.backends.transforms"


@pytest.mark.skipif(not HAS_EXECUTORCH, reason="needs ExecuTorch; `make test-edge` runs it")
def test_a_lost_argument_is_a_fault_and_an_alias_is_none(project, command):
    (project / "model.py").write_text(PROGRAM)
    result = command(f"check model.py --pass {TRANSFORMS}.addmm_mm_to_linear:AddmmToLinearTransform")
    assert (result.code, "at edge" in result.out, "alpha=" in result.out) == (1, True, True)
    assert "does not fail" not in result.out
    assert command(f"check model.py --pass {TRANSFORMS}.remove_clone_ops:RemoveCloneOpsTransform").code == 0


@pytest.mark.skipif(not HAS_EXECUTORCH, reason="needs ExecuTorch; `make test-edge` runs it")
def test_a_convolution_with_its_norm_is_built_as_to_edge_builds_it():
    stage, model = STAGES["edge"], nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2)).eval()
    inputs = (torch.ones(1, 1, 2, 2),)
    direct = stage.build(import_program(model, *inputs).without_gradients(), "cpu").modules[0]
    ours, theirs = (
        [node.target for node in module.graph.nodes if node.op == "call_function"]
        for module in (direct, stage.capture(model, inputs, False)[0])
    )
    assert ours == theirs


@pytest.mark.skipif(HAS_EXECUTORCH, reason="needs a Python without ExecuTorch")
def test_without_executorch_the_stage_says_what_to_install(project, command):
    (project / "mine.py").write_text("def run(graph): pass")
    result = command("run --pass mine.py:run --stage edge --backend eager --cases 1")
    assert (result.code, "pip install executorch" in result.err) == (2, True)
