import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from magi_fuzz import cli
from magi_fuzz.campaign import hash_seeds
from magi_fuzz.trial.judge import Judge

REPOSITORY = Path(__file__).parents[1]
# Frozen cases are data for the tests beside them.
collect_ignore_glob = ["corpus/format-*"]
pytest_plugins = ["pytester"]

torch.set_num_threads(1)
# Otherwise Inductor spends some 12 s probing the processor in each test that has a cache of its own.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
# Otherwise each repro script starts again under its hash seed, and imports torch twice.
os.environ["PYTHONHASHSEED"] = "0"
# Or the faults that the tests plant would show in the job's own summary.
os.environ.pop("GITHUB_STEP_SUMMARY", None)


def pytest_addoption(parser):
    parser.addoption("--programs-per-op", type=int, default=1, help="For each sort of dtype, in the op-by-op test.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and torch finds none")


@pytest.fixture(autouse=True)
def one_other_hash_seed(request, monkeypatch):
    """Each seed costs an import of torch. Slot 1's is loaded anyway."""
    if not request.node.get_closest_marker("hash_seeds"):
        monkeypatch.setattr(hash_seeds, "hash_seed_for", lambda *_: 1)


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def judge():
    return Judge(REPOSITORY)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder of a user who has some faulty passes."""
    (tmp_path / "pyproject.toml").write_text("")
    for source in ("tests/support/planted.py", "tests/support/unruly.py", "examples/naive_remove_item.py"):
        (tmp_path / Path(source).name).write_text((REPOSITORY / source).read_text())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, whose fork server then imports torch once for all tests."""

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["magi-fuzz", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def fuzz(project, command):
    def run(flags):
        result = command(f"run {flags} --json summary.json")
        return result, json.loads((project / "summary.json").read_text())

    return run
