"""With no GPU, a run with no --backend executes Inductor's Triton kernels."""

import json
import os
import subprocess
import sys

import pytest
from saving import save

from magi_fuzz.trial.verdict import TargetName

pytest.importorskip("triton")

# The pass is sound. Importing it breaks the code generator, which no eager run of a graph can show.
BROKEN_CODEGEN = """
from torch._inductor.codegen.triton import TritonKernel
from planted import sound as run

generate = TritonKernel.codegen_kernel
TritonKernel.codegen_kernel = lambda *args: generate(*args).replace(" = -tmp", " = tmp")
"""
FLAGS = "--pass mine.py:run --stage dynamo --device cpu --workers 1 --no-cache --seed 1 --json summary.json"


def test_a_fault_in_code_generation_is_seen_by_the_compiled_lane_alone(project, command):
    (project / "mine.py").write_text(BROKEN_CODEGEN)
    assert command(f"run {FLAGS} --cases 300 --fail-on compiler --backend aot-eager").code == 0

    result = command(f"run {FLAGS} --cases 5000 --fail-on compiler --max-findings 1")
    summary = json.loads((project / "summary.json").read_text())
    finding = summary["findings"][-1]
    assert (result.code, summary["backend"]) == (1, "emulated-gpu")
    assert finding.items() >= {"kind": "value", "blame": "compiler", "emulated": True, "ops": 1}.items()
    assert "(emulated)" in result.out


def test_an_emulator_that_does_not_fit_says_so_and_inductor_stands_in(project):
    (ptxas := project / "ptxas").write_text("#!/bin/sh\necho 'release 12.8'\n")
    ptxas.chmod(0o755)
    # Triton 3.9 uses the second for an H100.
    broken = dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), str(ptxas))

    def run(*flags):
        line = [sys.executable, "-m", "magi_fuzz", "run", "--device", "cpu", "--cases", "3", "--seed", "1", *flags]
        return subprocess.run(line, env=os.environ | broken, capture_output=True, text=True)

    asked, default = run("--backend", "emulated-gpu"), run("--workers", "1")
    assert asked.returncode == 2
    assert "GPU emulation does not fit torch" in asked.stderr
    assert "Inductor's C++ stands in for the emulated GPU" in default.stdout


def test_a_kernel_that_triton_rejects_is_named_by_its_line(project, command):
    (project / "mine.py").write_text(BROKEN_CODEGEN.replace('" = tmp"', '" = no_such_name + tmp"'))
    save(project, "sound", case={"target": TargetName(("mine.py:run",), "dynamo"), "backend": "emulated-gpu"})
    assert "Triton, at `tmp1 = no_such_name + tmp0`, raises" in command("replay --device cpu").out
