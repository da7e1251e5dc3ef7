import os
import shutil
import subprocess
import sys

import pytest

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def checkout(repository, tmp_path):
    """A copy, so that building leaves nothing in the real one."""
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(repository, tmp_path / "checkout", symlinks=True, ignore=junk)


def wheel(checkout):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", checkout / "dist", checkout], check=True)
    return next(checkout.glob("dist/*.whl"))


def git_url(checkout):
    for line in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm snapshot"):
        subprocess.run(["git", *line.split()], cwd=checkout, check=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_one_name_and_runs_from_another_folder(checkout, project, source):
    site = project / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(checkout)], check=True)
    shutil.rmtree(checkout)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"magi_fuzz", "bin"}
    environment = os.environ | {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import magi_fuzz.oracles as found; print(found.__file__)"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(site))
    flags = "--pass remove-item --pass planted.py:dtype --stage dynamo --backend eager --cases 200 --seed 1 --workers 1"
    run = subprocess.run(
        [site / "bin/magi-fuzz", "run", *flags.split(), "--max-findings=1"], env=environment, capture_output=True
    )
    assert run.returncode == 1, run.stderr
    assert [path.suffix for path in sorted(project.glob("corpus/*/*"))] == [".json", ".py"]
