"""What keeps a run from starting, and the commands that need no campaign."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pass remove-itme", "Did you mean remove-item?"),
        ("--pass missing.py:run --stage dynamo", "there is no file"),
        ("--pass planted.py:vlaue --stage dynamo", "has no 'vlaue'. Did you mean value?"),
        ("--pass broken.py:run --stage dynamo", "No module named 'no_such_module'"),
        ("--stage late", "there is no stage 'late'"),
        ("--backend indutcor", "Did you mean inductor?"),
        ("--no-pass --backend eager", "--backend eager has none"),
        ("--budget soon", "not a length of time"),
        ("--device cuda:99", "--device cuda:99 was asked for"),
        ("--corpus broken.py/corpus", "cannot write the corpus"),
    ],
)
def test_a_mistake_gives_one_message_and_exit_2_before_fuzzing(project, command, flags, message):
    (project / "broken.py").write_text("import no_such_module\n")
    result = command(f"run {flags}")
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert message in result.err
    assert not (project / "corpus").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_an_error_and_no_fallback(project, command):
    result = command("run --device cuda")
    assert (result.code, result.out) == (2, "")
    assert "--device cpu" in result.err


def test_a_pass_that_never_fires_exits_3_with_advice(project, command):
    result = command("run --pass planted.py:idle --stage dynamo --cases 30 --workers 1 --backend eager")
    assert result.code == 3
    assert "planted.py:idle never changed a graph" in result.out
    assert "another --stage" in result.out


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["--version"]])
def test_help_does_not_import_torch(arguments):
    child = subprocess.run([sys.executable, "-Ximporttime", "-m", "magi_fuzz", *arguments], capture_output=True)
    assert child.returncode == 0
    assert b" magi_fuzz.cli" in child.stderr
    assert b" torch" not in child.stderr


def test_a_terminal_that_cannot_show_a_letter_gets_its_escape(tmp_path):
    case = (Path(__file__).parent / "corpus/format-2/earlier-calls.json").read_text()
    (tmp_path / "case.json").write_text(case.replace("output 0", "Zoë"), encoding="utf-8")
    listing = [sys.executable, "-m", "magi_fuzz", "corpus", "list", "--corpus", tmp_path]
    child = subprocess.run(listing, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert child.returncode == 0
    assert rb"Zo\xeb" in child.stdout


def test_doctor_reports_versions_devices_backends_and_a_target_that_does_not_load(project, command):
    (project / "pyproject.toml").write_text("[tool.magi-fuzz]\npass = ['remove-item', 'gone.py:run']\n")
    result = command("doctor")
    states = {line[:24].strip(): line[24:].strip() for line in result.out.splitlines()}
    assert states["torch"] == torch.__version__
    assert ("cuda:0" in states) == torch.cuda.is_available()
    assert all(states[f"{name} on cpu"].startswith("works") for name in ("aot-eager", "inductor", "emulated-gpu"))
    assert states["remove-item"] == "loads, for dynamo and aten"
    assert "there is no file" in states["gone.py:run"]
