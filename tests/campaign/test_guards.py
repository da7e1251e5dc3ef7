import json
import subprocess
import sys


def test_each_guard_gets_its_result_and_the_proofs_become_a_regression_suite(project, repository, command):
    source = (repository / "tests/support/guarded.py").read_text()
    (file := project / "guarded.py").write_text(source)
    flags = "--pass guarded.py:sub_to_add --stage aten --cases 240 --seed 1 --workers 1 --no-cache --json summary.json"
    result = command(f"guards {flags}")
    guards = {each["text"]: each for each in json.loads((project / "summary.json").read_text())["guards"]}
    assert (result.code, file.read_text()) == (0, source)
    assert {text: guards[text]["result"] for text in ("node.kwargs", "len(graph.nodes) > 10_000", "node.users")} == {
        "node.kwargs": "needed",
        "len(graph.nodes) > 10_000": "not-shown",
        "node.users": "unreached",
    }
    proof = guards["node.kwargs"]
    assert "alpha=" in proof["program"]
    assert "node.kwargs" in source.splitlines()[int(proof["line"].partition(":")[2]) - 1]
    assert command("replay").code == 0

    file.write_text(source.replace("node.kwargs or ", ""))
    assert "regression" in command("replay").out
    assert subprocess.run([sys.executable, proof["case"].replace(".json", ".py")], capture_output=True).returncode == 1


def test_guards_needs_a_pass(project, command):
    result = command("guards --no-pass")
    assert (result.code, "cannot be used with --no-pass" in result.err) == (2, True)
