import json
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


def collected(project, pytester):
    items, _ = pytester.inline_genitems("-p", "magi_fuzz.pytest_plugin", project)
    return {item.path.relative_to(project).as_posix() for item in items}


def write(project, files):
    for name, content in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_unrelated_json_is_never_collected(pytester, project):
    job = '{"format": 1, "id": "202401", "status": "new", "stage": "test", "failure": {"kind": "timeout"}}'
    files = {
        "tests/fixtures/type-202401.json": '{"month": "2024-01"}',
        "tests/fixtures/type-202401.py": "MONTH = 1",
        "tests/fixtures/value-123456.json": job,
        "tests/fixtures/crash-000001.json": '{"malformed on purpose": ',
        "tests/fixtures/shape-abcdef.json": "",
        "tests/fixtures/hang-000002.json": b"\xff\x00\xfe",
        "tests/fixtures/guard-000003.json": "[" * 100_000,
        "tests/fixtures/words.json": '["found_while_fuzzing", "failure", "blame"]',
        "corpus/texts/type-202401.json": '{"text": "a sentence"}',
        "corpus/texts/malformed.json": "{",
        "summary.json": '{"format": 1, "seed": 7, "findings": [{"id": "3fa91c", "kind": "dtype", "blame": "pass"',
    }
    write(project, files)
    (project / "tests/fixtures/alias-000004.json").symlink_to("nowhere")
    assert collected(project, pytester) == set()


def test_a_case_is_collected_however_it_is_spelled_or_named(pytester, project):
    text = save(project, "value").read_text()
    document = json.loads(text)
    files = {
        "regressions/renamed.json": text,
        "regressions/wide.json": text.encode("utf-16"),
        "regressions/marked.json": text.encode("utf-8-sig"),
        "regressions/reversed.json": json.dumps({key.upper(): document[key] for key in reversed(document)}),
        "regressions/least.json": json.dumps({k: v for k, v in document.items() if k != "found_while_fuzzing"}),
        "regressions/long.json": json.dumps(document | {"note": "x" * (2 << 20)}),
    }
    write(project, files)
    assert collected(project, pytester) == {*files, "corpus/planted/value-000000.json"}


def test_a_damaged_case_is_an_error_wherever_it_lies(pytester, project, repository):
    (project / "pyproject.toml").write_text("[tool.magi-fuzz]\ncorpus = 'found'\n")
    text = (whole := save(project, "value")).read_text()
    whole.unlink()
    status = '  "status": "new",\n'
    files = {
        "a/conflict.json": text.replace(status, f"<<<<<<< ours\n{status}=======\n>>>>>>> theirs\n"),
        "a/both-added.json": f"<<<<<<< ours\n{text}=======\n{text}>>>>>>> theirs\n",
        "a/half.json": text[: len(text) // 2],
        "a/wide-half.json": text.encode("utf-16")[:301],
        "a/opening.json": text[:60],
        "a/beheaded.json": text[80:],
        "a/no-failure.json": json.dumps({k: v for k, v in json.loads(text).items() if k != "failure"}),
        "a/value-000001.json": "",
        "b/value-000002.json": text[:14],
        "c/emptied.json": "{}",
        "found/planted/value-000003.json": "",
        "corpus/planted/value-000004.json": b"\0" * 100,
    }
    write(project, files | {"c/emptied.py": next(repository.glob("corpus/*/*.py")).read_text()})
    assert collected(project, pytester) == set(files)
    pytester.runpytest_inprocess("-p", "magi_fuzz.pytest_plugin", project).assert_outcomes(errors=len(files))
