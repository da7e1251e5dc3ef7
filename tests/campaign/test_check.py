import json
import runpy

import pytest
import torch

NEGATION = "--pass planted.py:value --stage dynamo --backend eager"
INPUTS = "\n\ndef example_inputs():\n    return (torch.tensor([1.0, 2.0]),)\n"


@pytest.fixture
def check(project, command):
    def run(source, flags=NEGATION):
        (project / "model.py").write_text(f"import torch\n\n{source}{INPUTS}")
        result = command(f"check model.py {flags} --json summary.json")
        summary = project / "summary.json"
        result.findings = json.loads(summary.read_text())["findings"] if summary.exists() else None
        return result

    return run


def script_exit_code(finding):
    restored = torch._dynamo.config.patch(capture_scalar_outputs=False)
    with restored, torch._inductor.config.patch(fallback_random=False), pytest.raises(SystemExit) as stop:
        runpy.run_path(finding["repro"], run_name="__main__")
    return stop.value.code


def test_a_long_module_shrinks_to_the_op_that_matters(check):
    source = """
class Negate(torch.nn.Module):
    def forward(self, x):
        return -x

layers = [torch.nn.Linear(2, 2, bias=False) for _ in range(40)]
for layer in layers:
    torch.nn.init.eye_(layer.weight)
program = torch.nn.Sequential(*layers[:25], Negate(), *layers[25:])
"""
    result = check(source)
    assert (result.code, [(finding["kind"], finding["ops"]) for finding in result.findings]) == (1, [("value", 1)])


def test_a_program_with_a_graph_break_is_judged_whole_and_shrunk_by_its_graph(check, command, project):
    source = """
class Model(torch.nn.BatchNorm1d):
    def forward(self, x):
        y = super().forward(x.view(2, 1)) + torch.rand(1)
        return {"y": -y if x.sum() > 0 else y}

program = Model(1)
"""
    assert check(source, NEGATION.replace("value", "sound")).code == 0
    result = check(source.replace("+ torch.rand(1)", ""))
    assert result.code == 1
    assert "lies in one of the graphs" in result.out
    assert [(finding["kind"], finding["ops"]) for finding in result.findings] == [("value", 1)]
    assert script_exit_code(result.findings[0]) == command("replay").code == 1


def test_with_no_pass_the_backend_is_the_target_and_custom_ops_are_found_again(check, command, project):
    (project / "pyproject.toml").write_text("[tool.magi-fuzz]\ntargets = ['planted.py:raises']\n")
    source = """
@torch.library.custom_op("test_check::same", mutates_args=[])
def same(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

same.register_fake(torch.empty_like)

def program(x):
    return same(x + 1).sin()

def backend(gm, inputs):
    return (lambda *xs: [y + 1 for y in gm(*xs)]) if "same" in gm.code else gm
"""
    result = check(source, "--backend model.py:backend")
    assert [(finding["blame"], finding["ops"]) for finding in result.findings] == [("compiler", 1)]
    assert json.loads((project / result.findings[0]["case"]).read_text())["imports"] == ["model.py:program"]
    assert result.code == command("replay").code == 1


def test_a_pass_that_does_not_fire_has_not_been_tested(check):
    result = check("def program(x):\n    return x + 1")
    assert result.code == 3
    assert "planted.py:value did not change the graph" in result.out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def program(x):\n    return x @ torch.ones(3)", "fails with no compiler at all: RuntimeError"),
        ("def programme(x):\n    return x", "has no 'program'. Did you mean programme?"),
    ],
)
def test_a_faulty_file_is_a_usage_error(check, source, message):
    result = check(source)
    assert result.code == 2
    assert message in result.err
