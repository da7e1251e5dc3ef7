"""Our workflows and those that `init` writes.

Their own magi-fuzz commands are run, cut short and moved to the host by flags added at their end.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml
from saving import save

SHORT = "--device cpu --cases 150 --seed 1 --workers 1"
# The first major version of each action that runs on Node 24.
NODE_24 = {"checkout": 5, "setup-python": 6, "cache/restore": 5, "cache/save": 5, "upload-artifact": 6}
INIT = "init --stage dynamo --install ./magi-fuzz --pass"


def commands_of(repository, workflow):
    text = (repository / ".github/workflows" / workflow).read_text()
    return {line.split()[0]: line for line in re.findall(r"run: \.venv/bin/magi-fuzz (.*)", text)}, text


@pytest.mark.parametrize("workflow", ["pull-request.yml", "nightly.yml"])
def test_a_job_fails_on_a_new_finding_and_passes_once_it_is_known(repository, project, command, workflow):
    pytest.importorskip("triton")
    (project / "pyproject.toml").write_text("[tool.magi-fuzz]\npass = 'planted.py:dtype'\nstage = 'dynamo'\n")
    lines, text = commands_of(repository, workflow)
    save(project, "sound", "fixed")
    run, replay = f"{lines['run']} {SHORT}", f"{lines['replay']} --device cpu"
    assert [command(line).code for line in (replay, run, replay)] == [0, 1, 1]
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    command(f"corpus mark {finding['id']} known")
    assert [command(line).code for line in (run, replay)] == [0, 0]
    assert "report" not in lines or command(lines["report"]).code == 0
    for path in re.findall(r"^ +(?:path: )?(\.magi-fuzz|corpus/|[\w-]+\.(?:json|xml|html))$", text, re.MULTILINE):
        assert (project / path).exists()


def test_the_night_takes_a_fresh_seed_and_never_falls_back_to_the_host(repository):
    line = commands_of(repository, "nightly.yml")[0]["run"]
    assert "--seed" not in line
    assert "--device cuda" in line


def steps_of(path):
    (job,) = yaml.safe_load(path.read_text())["jobs"].values()
    return job["steps"]


@pytest.fixture
def empty(tmp_path, monkeypatch, repository):
    """A folder that holds only some passes."""
    shutil.copy(repository / "tests/support/planted.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("sound", {"pull-request": [0, 0], "nightly": [0, 0, 0]}),
        ("dtype", {"pull-request": [0, 1], "nightly": [1, 1, 0]}),
    ],
)
def test_after_init_both_workflows_are_green_for_a_sound_pass_and_red_for_a_faulty_one(empty, command, name, codes):
    assert command(f"{INIT} planted.py:{name}").code == 0
    # The compiled lane is tested above, with the same commands.
    added = {"run": f"{SHORT} --backend eager", "replay": "--device cpu", "report": ""}
    for workflow, expected in codes.items():
        shutil.rmtree(empty / "corpus", ignore_errors=True)
        steps = steps_of(empty / f".github/workflows/magi-fuzz-{workflow}.yml")
        lines = [step["run"].split(maxsplit=1)[1] for step in steps if step.get("run", "").startswith("magi-fuzz ")]
        assert [command(f"{line} {added[line.split()[0]]}").code for line in lines] == expected
        kept = {path for step in steps for path in step.get("with", {}).get("path", "").splitlines()}
        assert {path for path in kept if not (empty / path).exists()} == ({"./corpus"} if name == "sound" else set())
    assert "--device cuda" in lines[0] and "--seed" not in lines[0]


def test_the_install_step_brings_magi_fuzz_and_a_project_that_has_saved_cases(empty, command, repository):
    """Offline: pip takes no dependencies, and builds with this environment's setuptools."""
    source, temporary = empty / ".vendor" / "it's $HOME", empty / ".runner"
    shutil.copytree(repository / "magi_fuzz", source / "magi_fuzz", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(repository / name, source)
    (empty / "mylib").mkdir()
    (empty / "planted.py").rename(empty / "mylib/__init__.py")
    (empty / "pyproject.toml").write_text(
        "[build-system]\nrequires = ['setuptools']\n[project]\nname = 'mylib'\nversion = '1'\n"
    )
    assert command("init --pass mylib:dtype --stage dynamo --install", source).code == 0
    assert command(f"run {SHORT} --backend eager --max-findings 1").code == 1

    (step,) = (each for each in steps_of(empty / ".github/workflows/magi-fuzz-nightly.yml") if each.get("id"))
    temporary.mkdir()
    environment = os.environ | {
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "RUNNER_TEMP": str(temporary),
        "GITHUB_PATH": str(temporary / "path"),
        **{"PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"},
    }
    subprocess.run(["bash", "-e", "-c", step["run"]], env=environment, check=True)
    assert (temporary / "path").read_text() == f"{temporary}/venv/bin\n"
    (templates,) = temporary.glob("venv/lib/*/site-packages/magi_fuzz/scaffold/templates")
    assert sorted(os.listdir(templates)) == sorted(os.listdir(source / "magi_fuzz/scaffold/templates"))
    assert (temporary / "venv/bin/magi-fuzz").exists()
    subprocess.run(
        [temporary / "venv/bin/python", "-c", "import importlib.util as u; u.find_spec('mylib').name"],
        cwd="/",
        check=True,
    )


@pytest.fixture
def all_workflows(empty, command, repository, monkeypatch):
    """Ours, a bare project's, and those of an application in a folder of its repository."""
    assert command(f"{INIT} planted.py:sound").code == 0
    (empty / ".git").mkdir()
    (empty / ".gitmodules").touch()
    (inner := empty / "it's: [an] $app").mkdir()
    (inner / "pyproject.toml").write_text("[project]\nname = 'app'\ndependencies = ['torch']\n")
    (inner / "requirements.txt").touch()
    monkeypatch.chdir(inner)
    assert command("init --pass remove-item --install", "magi-fuzz @ git+https://example.org/a.git@b").code == 0
    paths = [path for top in (repository, empty) for path in top.glob(".github/workflows/*")]
    assert len(paths) == 6
    return paths


def test_every_workflow_sets_up_python_and_uses_actions_built_for_node_24(all_workflows):
    for path in all_workflows:
        used = [step["uses"].removeprefix("actions/").split("@v") for step in steps_of(path) if "uses" in step]
        assert "setup-python" in dict(used), path
        assert all(int(version) >= NODE_24[name] for name, version in used), path


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_actionlint_is_clean(all_workflows):
    for path in all_workflows:
        result = subprocess.run(["actionlint", path], cwd=path.parents[2], capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (0, "")
