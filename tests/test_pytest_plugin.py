import subprocess
import sys

from saving import save


def run_pytest(*arguments):
    # Named outright, so that this also works in a checkout that is not installed.
    line = [sys.executable, "-m", "pytest", "-p", "magi_fuzz.pytest_plugin", "-ra", *arguments]
    return subprocess.run(line, capture_output=True, text=True)


def test_saved_cases_run_as_tests_under_xdist(project):
    cases = [("value", "new"), ("value", "known"), ("sound", "known"), ("sound", "fixed"), ("value", "ignored")]
    for number, (name, status) in enumerate([*cases, ("gone", "known")]):
        save(project, name, status, number)
    (project / "corpus" / "unrelated.json").write_text("[]")
    result = run_pytest("-n", "2")
    counts = result.stdout.splitlines()[-1]
    assert result.returncode == 1
    assert "1 failed, 1 passed, 1 skipped, 1 xfailed, 1 xpassed" in counts and "1 error" in counts
    assert "return -x" in result.stdout
    assert "can be marked fixed" in result.stdout


def test_the_plugin_costs_other_projects_no_torch(project):
    (project / "test_mine.py").write_text("import sys\ndef test_it(): assert 'torch' not in sys.modules\n")
    assert run_pytest().returncode == 0
