"""What `init` writes, leaves alone and refuses. tests/test_workflows.py runs the workflows."""

import importlib.metadata
import json
import shlex
import subprocess
import tomllib
from types import SimpleNamespace

import pytest
import yaml
from saving import save

from magi_fuzz.errors import UsageError
from magi_fuzz.scaffold import requirement
from magi_fuzz.scaffold.project import Project
from magi_fuzz.settings import load_settings

INIT = "init --pass planted.py:sound --stage dynamo --install ./magi-fuzz"
NIGHTLY = ".github/workflows/magi-fuzz-nightly.yml"
URL = "git+https://example.org/magi-fuzz.git"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def job_of(path):
    return yaml.safe_load(path.read_text())["jobs"]["fuzz"]


def pip_arguments(path):
    (script,) = (step["run"] for step in job_of(path)["steps"] if step.get("id") == "install")
    return shlex.split(script.splitlines()[-1])[2:]


@pytest.mark.parametrize(
    "before", [b"", b"# mine\n[tool.ruff]  # too\nx = 1\n", b"\xef\xbb\xbf# caf\xc3\xa9\r\n[tool]\r\nruff.x = 1"]
)
def test_the_table_is_appended_and_the_text_before_it_is_kept(project, command, before):
    (project / "pyproject.toml").write_bytes(before)
    assert command(f"{INIT} --pipeline planted.py:sound,remove-item").code == 0
    after, settings = (project / "pyproject.toml").read_bytes(), load_settings({})
    assert after.startswith(before)
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r" in before else 0)
    assert (settings.passes, settings.stage) == (("planted.py:sound",), "dynamo")
    assert settings.pipelines == (("planted.py:sound", "remove-item"),)


def test_nothing_is_overwritten_and_what_is_missing_is_written(project, command):
    command(INIT)
    (project / NIGHTLY).write_text("mine")
    before = contents(project)
    result = command("init --pass planted.py:dtype")
    assert (result.code, result.out.count(" alone."), contents(project)) == (0, 3, before)
    assert 'pass = ["planted.py:dtype"]' in result.out

    (project / NIGHTLY).unlink()
    result = command("init --budget 8h --install ./magi-fuzz")
    assert (result.code, result.out.count(" alone."), f"Wrote {NIGHTLY}" in result.out) == (0, 2, True)
    assert "--budget 8h" in (project / NIGHTLY).read_text()
    assert job_of(project / NIGHTLY)["timeout-minutes"] > 8 * 60


@pytest.mark.parametrize(
    ("flags", "pyproject", "message"),
    [
        ("", "", "say which pass to fuzz"),
        ("--pass planted.py:vlaue --stage dynamo", "", "Did you mean value?"),
        ("--pass planted.py:sound --stage late", "", "there is no stage 'late'"),
        ("--pass exits.py:run --stage dynamo", "", "while loading exits.py:run"),
        ("--pass ../mine.py:run --stage dynamo", "", "a checkout of the project would not have it"),
        ("--pass remove-item --budget soon", "", "not a length of time"),
        ("--pass remove-item --install=--pre", "", "must be one requirement"),
        ("--pass remove-item --install ${{secrets.KEY}}", "", "cannot go in a workflow"),
        ("--pass remove-item", "[tool", "cannot read"),
        ("--pass remove-item", "project = 1", "project must be an object"),
        ("--pass remove-item", "tool = {ruff = {}}", "inline table"),
        ("--pass remove-item", "[tool.magi_fuzz]\nbudget = 9", 'pass = ["remove-item"]'),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, command, flags, pyproject, message):
    (project / "pyproject.toml").write_text(pyproject)
    (project / "exits.py").write_text("import os\nos._exit(3)\n")
    before = contents(project)
    result = command(f"init --install ./magi-fuzz {flags}")
    assert (result.code, result.out, contents(project)) == (2, "", before)
    assert message in result.err and "fault in magi-fuzz" not in result.err


def test_a_project_in_a_folder_of_its_repository_and_text_that_stays_text(project, command, monkeypatch):
    odd = "a: \"b\" 'c' $(d) #[é]😀"
    (project / ".git").mkdir()
    (inner := project / odd).mkdir()
    (inner / "pyproject.toml").touch()
    (project / "planted.py").rename(inner / f"{odd}\\.py")
    monkeypatch.chdir(inner)
    assert command("init --stage dynamo --pass", f"{odd}\\.py:sound", "--install", odd).code == 0
    assert tomllib.loads((inner / "pyproject.toml").read_text())["tool"]["magi-fuzz"]["pass"] == [f"{odd}\\.py:sound"]
    path = project / ".github/workflows/magi-fuzz-a-b-c-d-nightly.yml"
    assert pip_arguments(path) == [odd]
    assert job_of(path)["defaults"]["run"]["working-directory"] == odd
    (inner / "corpus").mkdir()
    assert list(project.glob(job_of(path)["steps"][-1]["with"]["path"].splitlines()[0])) == [inner / "corpus"]


def test_a_pyproject_above_the_repository_is_not_touched(project, command, monkeypatch):
    (project / "inner/.git").mkdir(parents=True)
    monkeypatch.chdir(project / "inner")
    result = command("init --pass remove-item")
    assert (result.code, "outside this repository" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({}, []),
        ({"setup.py": ""}, ["--editable", "."]),
        ({"pyproject.toml": "[build-system]\nrequires = ['hatchling']"}, ["--editable", "."]),
        ({"requirements.txt": ""}, ["--requirement", "requirements.txt"]),
        ({"pyproject.toml": "[project]\ndependencies = ['a']"}, ["--requirement", "$RUNNER_TEMP/dependencies.txt"]),
    ],
)
def test_the_project_is_installed_where_it_can_be(project, command, files, arguments):
    for name, text in files.items():
        (project / name).write_text(text)
    command(INIT)
    assert pip_arguments(project / NIGHTLY) == [*arguments, "./magi-fuzz"]


@pytest.fixture
def installed_from(monkeypatch):
    """Stands in for pip's record, behind an egg-info that has none."""

    def pretend(record):
        found = [SimpleNamespace(read_text=lambda _, text=text: text) for text in (None, record and json.dumps(record))]
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)

    return pretend


@pytest.mark.parametrize(
    ("pyproject", "argument"),
    [
        (f"[project]\ndependencies = ['Magi_Fuzz @ {URL}']", None),
        (f"[project.optional-dependencies]\ntest = ['magi-fuzz[triton]@{URL}']", f"magi-fuzz[triton]@{URL}"),
        (f"[dependency-groups]\ndev = [{{include-group = 'a'}}, 'magi-fuzz @ {URL}']", f"magi-fuzz @ {URL}"),
        (
            f"[project]\ndependencies = ['magi-fuzz>=0.1', 'magi-fuzz-x @ {URL}']",
            f"magi-fuzz @ {URL}@abc#subdirectory=d",
        ),
    ],
)
def test_magi_fuzz_comes_from_a_declared_url_or_else_from_where_it_was_installed(
    project, installed_from, pyproject, argument
):
    source = {"url": "https://me:token@example.org/magi-fuzz.git", "subdirectory": "d"}
    installed_from(source | {"vcs_info": {"vcs": "git", "commit_id": "abc"}})
    assert requirement.find(Project(project, project, pyproject), None) == requirement.Requirement(argument)


def test_a_copy_from_a_checkout_is_fetched_from_its_origin_or_said_to_be_local(
    project, installed_from, tmp_path_factory, command
):
    checkout, ours = tmp_path_factory.mktemp("checkout"), Project(project, project, "")

    def git(line):
        return subprocess.check_output(["git", *line.split()], cwd=checkout, text=True).strip()

    git("init -q")
    git("-c user.name=test -c user.email=test@localhost commit -q --allow-empty -m first")
    installed_from({"url": checkout.as_uri(), "dir_info": {}})
    assert "Only this machine has that" in command("init --pass remove-item").out
    assert pip_arguments(project / NIGHTLY) == [f"magi-fuzz @ {checkout.as_uri()}"]
    for origin, url in {
        "https://token@example.org/magi-fuzz.git": URL,
        "git@example.org:us/magi-fuzz.git": "git+ssh://git@example.org/us/magi-fuzz.git",
    }.items():
        git(f"config remote.origin.url {origin}")
        assert requirement.find(ours, None).argument == f"magi-fuzz @ {url}@{git('rev-parse HEAD')}"
    installed_from({"url": (project / "vendor/magi fuzz").as_uri(), "dir_info": {}})
    assert requirement.find(ours, None) == requirement.Requirement("./vendor/magi fuzz")


def test_the_bare_name_is_never_guessed(project, installed_from):
    installed_from(None)
    with pytest.raises(UsageError, match="--install"):
        requirement.find(Project(project, project, "[project]\ndependencies = ['magi-fuzz']"), None)


def test_allow_empty_excuses_only_the_lack_of_a_case_to_run(project, command):
    def codes(flags=""):
        return [command(f"replay --device cpu {flags} {flag}").code for flag in ("", "--allow-empty")]

    assert (codes(), codes("--corpus typo"), codes("typo.json")) == ([2, 0], [2, 2], [2, 2])
    save(project, "value", case={"device": "cuda"})
    assert codes() == [3, 0]
    path = save(project, "value", number=1)
    assert codes() == [1, 1]
    path.write_text("{")
    assert codes() == [2, 2]
