"""A user's backend is aimed at, watched and blamed as a pass is."""

import json

import pytest

BACKEND = """
import torch
from torch._dynamo.backends.common import aot_autograd

aten = torch.ops.aten

def forward(module, example_inputs):
    for node in module.graph.nodes:
        if node.target == aten.hypot.default:
            node.target = aten.maximum.default
        elif node.target == aten.i0.default:
            raise KeyError("one")
        elif node.target == aten.lgamma.default:
            raise KeyError("another")
    module.recompile()
    return module

def backward(module, example_inputs):
    return module

backend = aot_autograd(fw_compiler=forward, bw_compiler=backward)
"""
# Its op loses a factor when AOTAutograd functionalizes it.
PROGRAM = """
import torch

@torch.library.custom_op("users_backend::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(torch.empty_like)

@twice.register_torch_dispatch(torch._subclasses.functional_tensor.FunctionalTensorMode)
def _(mode, op, types, args, kwargs):
    with mode:
        return args[0] * 1

def program(x): return {}
def example_inputs(): return (torch.ones(2),)
"""


@pytest.fixture
def check(project, command):
    (project / "mine.py").write_text(BACKEND)

    def check(source, flags=""):
        (project / "model.py").write_text(PROGRAM.format(source))
        result = command(f"check model.py --backend mine.py:backend --json summary.json {flags}")
        return result, json.loads((project / "summary.json").read_text())["findings"]

    return check


def test_what_aot_eager_shows_too_is_listed_apart(check, command, project):
    result, (finding,) = check("twice(x)")
    assert (result.code, finding["blame"], finding["fails_run"]) == (0, "compiler", False)
    assert "Listed apart" in result.out
    assert json.loads((project / finding["case"]).read_text())["backend"] == "aot-eager"
    assert (command("replay").code, command("replay --fail-on compiler").code) == (0, 1)


def test_it_does_not_hide_the_backends_own_fault_of_the_same_kind(check, command):
    result, (finding,) = check("twice(x), x.hypot(x)")
    assert (result.code, finding["ops"], finding["repro_exit_code"]) == (1, 1, 1)
    assert "hypot" in result.out
    assert command("replay").code == 1


def test_crashes_are_told_apart_by_the_backends_own_line(check):
    (_, (one,)), (_, (another,)) = check("x.i0()"), check("x.lgamma()")
    assert "mine.py:12" in one["title"]
    assert another["new"]


def test_its_code_aims_the_search_and_its_unreached_lines_are_listed(project, fuzz):
    (project / "mine.py").write_text(BACKEND.replace("aten.maximum", "aten.hypot"))
    result, summary = fuzz("--no-pass --backend mine.py:backend --cases 20 --workers 1 --seed 1 --no-cache --no-shrink")
    assert (result.code, summary["targets"][0]["unreached"]) == (0, {"mine.py": [12, 14]})
    assert "mine.py: 12, 14" in result.out
