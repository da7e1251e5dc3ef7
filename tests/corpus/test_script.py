"""A repro script exits 1 while its fault is there, 0 when it is gone and 2 when it cannot run."""

import ast
import importlib
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from building import parse
from faults import FAULTS, NEGATION

from magi_fuzz.corpus.script import repro_script
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.inputs import Fill, TensorInput
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Failure, Phase, Suspect, TargetName

ENDS_ITS_PROCESS = {"spins"}


def local(name, stage="dynamo"):
    return TargetName((f"planted.py:{name}",), stage)


def write_script(project, case, failure=None, timeout=0.3):
    failure = failure or Judge(project, timeout).real(case).failure
    script = project / "corpus" / "planted" / "case.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(repro_script(Suspect(case, failure), project, script, timeout, 1 << 30))
    return script


def script_of(project, name):
    case = FAULTS[name][1]
    return write_script(project, replace(case, target=local(name, case.target.stage)), timeout=2)


def exit_code(script):
    with torch._dynamo.config.patch(capture_scalar_outputs=False), pytest.raises(SystemExit) as stop:
        runpy.run_path(str(script), run_name="__main__")
    return stop.value.code


def assert_lints(repository, path):
    pytest.importorskip("ruff")
    lint = [sys.executable, "-m", "ruff", "check", "--config", repository / "pyproject.toml", path]
    result = subprocess.run(lint, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def exit_code_apart(script):
    return subprocess.run([sys.executable, script], capture_output=True).returncode


@pytest.mark.parametrize("name", sorted(FAULTS.keys() - ENDS_ITS_PROCESS))
def test_a_script_follows_its_fault(project, name):
    script, source = script_of(project, name), project / "planted.py"
    assert "magi_fuzz" not in script.read_text()
    assert exit_code(script) == 1
    source.write_text(f"{source.read_text()}\n{name} = sound\n")
    assert exit_code(script) == 0
    source.unlink()
    assert exit_code(script) == 2


def test_the_script_of_a_hang_ends(project):
    assert exit_code_apart(script_of(project, "spins")) == 1


def test_the_script_of_a_segfault_exits_1(project):
    failure = Failure(Difference("crash", "the pass dies of SIGSEGV"), "pass", Phase.PASS, fatal=True)
    assert exit_code_apart(write_script(project, Case(NEGATION, local("segfaults")), failure)) == 1


def test_a_script_holds_in_another_checkout(project, tmp_path_factory):
    script = script_of(project, "value")
    moved = shutil.move(project / "corpus", other := tmp_path_factory.mktemp("other"))
    shutil.move(project / "planted.py", other)
    assert exit_code(f"{moved}/planted/{script.name}") == 1


def test_a_backends_fault_on_a_large_input(project):
    program = parse("return x.tanh()", x=TensorInput("float32", (1000,), Fill(1000, 7, -9, 9, 4)))
    assert exit_code(write_script(project, Case(program, TargetName(), "planted.py:miscompiling_backend"))) == 1


def test_a_fault_that_needs_both_the_pass_and_a_compile(project):
    assert exit_code(write_script(project, Case(NEGATION, local("only_when_compiled"), "aot-eager"))) == 1


def test_a_script_compiles_an_aten_graph(project):
    program = parse("return (x * n.item()).tanh()", x=[1.0], n=torch.tensor(2))
    case = Case(program, TargetName(("remove-item",), "aten"), "planted.py:miscompiling_backend")
    assert exit_code(write_script(project, case)) == 1


def test_a_title_stays_a_comment(project):
    difference = Difference("crash", 'x\nraise SystemExit(9)\r"""\\\x00')
    script = write_script(project, Case(NEGATION, local("raises")), Failure(difference, "pass", Phase.PASS))
    assert exit_code(script) == 1


@pytest.mark.parametrize(
    ("target", "backend"),
    [
        (TargetName(("remove-item",), "aten"), "emulated-gpu"),
        (TargetName(("declared.py:target",), "post-grad"), "inductor"),
        (TargetName(), "torchscript-onednn"),
        (TargetName(("loop-unroll",), "kernel"), "eager"),
        (TargetName(("loop-hoist",), "kernel"), "triton"),
        (TargetName((), "kernel"), "emulated-gpu"),
    ],
    ids=str,
)
def test_a_script_imports_only_public_names(project, target, backend):
    (project / "declared.py").write_text("import magi_fuzz\ntarget = magi_fuzz.Target(lambda graph: None, rtol=0.1)")
    program = generate_launch(SeededChoices(1)) if target.stage == "kernel" else NEGATION
    failure = Failure(Difference("crash", "it raises"), target.blame, Phase.COMPILER)
    text = write_script(project, Case(program, target, backend), failure).read_text()
    ours = [
        node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom) and "magi_fuzz" in node.module
    ]
    assert len(ours) == text.count("magi_fuzz") > 0
    for node in ours:
        assert node.module in ("magi_fuzz", "magi_fuzz.kir", "magi_fuzz.passes", "magi_fuzz.repro")
        assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)


def test_scripts_pass_the_usual_lint_rules(project, repository):
    for name in sorted(FAULTS.keys() - ENDS_ITS_PROCESS):
        script_of(project, name).rename(project / "corpus" / f"{name}.py")
    assert_lints(repository, "corpus")


@pytest.mark.parametrize("stage", ["pre-grad", "joint", "post-grad", "export"])
def test_a_script_reaches_each_real_pipeline_with_only_torch(project, repository, stage):
    script, source = (
        write_script(project, Case(NEGATION, local("value_anywhere", stage)), timeout=9),
        project / "planted.py",
    )
    assert "magi_fuzz" not in script.read_text()
    assert exit_code(script) == 1
    source.write_text(f"{source.read_text()}\nvalue_anywhere = sound_anywhere\n")
    assert exit_code(script) == 0
    assert_lints(repository, script)
