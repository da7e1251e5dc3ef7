"""`check` on what a bug's reporter has."""

import json
import subprocess
import sys

import pytest

from magi_fuzz.domains.files.loading import open_file, programs_in
from magi_fuzz.errors import UsageError

BACKENDS = """
import torch

def adds_for_sub(module, inputs):
    for node in module.graph.nodes:
        if node.target == "sub":
            node.target = "add"
    module.recompile()
    return module.forward

def wraps_indices(module, inputs):
    return lambda *given: module(*(x if x.is_floating_point() else x % 1 for x in given))
"""
WRONG = "--backend backends.py:adds_for_sub"


@pytest.fixture
def check(project, command):
    (project / "backends.py").write_text(BACKENDS)

    def run(source, flags):
        (project / "report.py").write_text(f"import torch\n{source}")
        result = command(f"check report.py {flags} --json summary.json")
        return result, json.loads((project / "summary.json").read_text())["findings"]

    return run


def caught(tmp_path, source):
    (tmp_path / "report.py").write_text(f"import torch\n{source}")
    return [open_file(file, tmp_path) for file, _ in programs_in("report.py", tmp_path, False)]


def test_a_script_is_judged_and_shrunk_though_it_ends_in_an_error(check):
    source = """
@torch.compile(dynamic=False)
def f(x, *, y):
    return x.sin().sub(y).relu()

if __name__ == "__main__":
    assert f(torch.randn(4, 4), y=torch.ones(4)) is None
"""
    result, (finding,) = check(source, WRONG)
    assert (result.code, finding["kind"], finding["ops"], finding["repro_exit_code"]) == (1, "value", 1, 1)
    assert "report.py compiles with inductor" in result.out


def test_each_way_of_compiling_is_caught(tmp_path):
    source = """
model, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 3)
compiled = torch.compile(model)
optimiser = torch.optim.SGD(compiled.parameters(), lr=0.1)
for size in (1, 1, 1, 1, 5):
    compiled(torch.ones(size, 2) * compiled.weight.sum()).sum().backward()
    optimiser.step()
other.compile()
with torch.no_grad(), torch.autocast("cpu"):
    other(torch.ones(2))
torch.compile(torch.neg)
"""
    trained, evaluated = caught(tmp_path, source)
    assert (trained.call_count, trained.has_gradients, evaluated.has_gradients) == (3, True, False)
    assert str(evaluated.eager(*evaluated.arguments(0))[0].dtype) == "torch.bfloat16"


def test_what_a_function_writes_to_is_put_back_and_compared(tmp_path):
    (whole,) = caught(tmp_path, "total = torch.zeros(1)\ntorch.compile(lambda x: total.add_(x) * 2)(torch.ones(1))")
    assert [[each.item() for each in whole.eager(*whole.arguments(0))] for _ in range(2)] == [[4, 2]] * 2


def test_a_scripts_settings_hold_only_for_its_calls(tmp_path):
    import torch._inductor.config as config

    source = "torch._inductor.config.max_fusion_size = 3\n"
    (whole,) = caught(tmp_path, source + "torch.compile(lambda: torch._inductor.config.max_fusion_size)()")
    assert whole.eager() == (3,)
    assert config.max_fusion_size != 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("f = torch.compile(torch.neg)", "calls no compiled function(?s:.*)def example_inputs"),
        ("def program(x): ...", "no 'example_inputs'(?s:.*)def example_inputs"),
        ("undefined; torch.compile", "before it calls a compiled function: NameError"),
        ("seen = []\ntorch.compile(lambda: seen.append(1) or len(seen))()", "other results on a second call"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, source, cause):
    with pytest.raises(UsageError, match=cause):
        caught(tmp_path, source)


BREAKS = """
def program(x):
    y = x.cos() * 2
    print()
    return y.sub(x).exp()

def example_inputs():
    return (torch.rand(6, 5),)
"""


def test_a_fault_between_graph_breaks_is_shrunk(check):
    result, (finding,) = check(BREAKS, WRONG)
    assert (finding["ops"], finding["repro_exit_code"]) == (1, 1)
    assert "one of the graphs of report.py" in result.out


def test_a_graph_break_is_a_finding_only_with_fullgraph(check, command):
    assert check(BREAKS, "--backend aot-eager")[0].code == 0
    result, (finding,) = check(BREAKS, "--backend aot-eager --fullgraph")
    assert (result.code, finding["kind"], finding["layer"], finding["repro_exit_code"]) == (1, "crash", "Dynamo", 1)
    assert command("replay").code == 1


def test_a_script_that_is_judged_whole_has_its_inputs_reduced(check, project, command):
    source = "f = torch.compile(lambda x: x.to(torch.uint16).float().sub(1))\nf(torch.ones(9, 7)); f(torch.ones(40, 7))"
    result, (finding,) = check(source, WRONG)
    assert (finding["ops"], finding["repro_exit_code"]) == (None, 1)
    assert "each size of 40 cut to 1" in result.out and "only the last call" in result.out
    assert command("replay").code == 1
    assert "magi_fuzz" not in (project / finding["repro"]).read_text()


OUT_OF_RANGE = """
def program(x, i):
    return x.cos().index_select(0, i) + 1

def example_inputs():
    return torch.ones(3), torch.tensor([0, 7])
"""


def test_a_missing_error_is_listed_and_fails_only_if_asked(check, project, command):
    result, (finding,) = check(OUT_OF_RANGE, "--backend backends.py:wraps_indices")
    assert (result.code, finding["kind"], finding["ops"], finding["repro_exit_code"]) == (0, "missing-error", 1, 1)
    assert "only with --fail-on missing-error" in result.out
    assert (command("replay").code, command("replay --fail-on missing-error").code) == (0, 1)
    (project / "backends.py").write_text(BACKENDS.replace("x % 1", "x"))
    assert "the fault is gone" in command("replay --fail-on missing-error").out
    assert subprocess.run([sys.executable, finding["repro"]], capture_output=True).returncode == 0


def test_a_file_that_raises_when_compiled_too_is_an_error(check):
    result, findings = check(OUT_OF_RANGE, "--backend aot-eager")
    assert (result.code, findings) == (2, [])
    assert "fails with no compiler at all: IndexError" in result.err


def test_a_finding_that_was_not_shrunk_names_its_layer(check):
    source = (
        "def program(x): return round(x.size(0), -1)\ndef example_inputs(): return (torch.ones(7),)\nDYNAMIC = True"
    )
    _, findings = check(source, "--backend aot-eager --no-shrink")
    if not findings:
        pytest.skip("this torch rounds a size rightly")
    assert findings[0]["layer"] == "Dynamo"
