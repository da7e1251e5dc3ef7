from dataclasses import replace

from saving import save

from magi_fuzz.corpus.store import read_case
from magi_fuzz.findings.replay import Evidence
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.report.markdown import issue_text
from magi_fuzz.trial.verdict import Origin, TargetName


def test_it_holds_the_script_both_results_the_reference_and_the_versions(project, command):
    case = {"target": TargetName(), "backend": "planted.py:negation_dropping_backend"}
    result = command("show --issue", save(project, "sound", case=case, blame="compiler"))
    rows = dict(line.split(":", 1) for line in result.out.splitlines() if ":  " in line or "reference:" in line)
    assert result.code == 0
    assert rows["eager"].strip().replace("float32", "float64") == rows["float64 reference"].strip()
    assert rows["eager"] != rows["compiled"]
    assert "torch" in rows and "def example_inputs():" in result.out


def test_it_is_refused_for_a_pass_and_for_a_fault_that_is_gone(project, command):
    blamed, gone = (command("show --issue", save(project, name, number=n)) for n, name in enumerate(("value", "sound")))
    assert (blamed.code, gone.code) == (2, 2)
    assert "blamed on planted.py:value" in blamed.err
    assert "the fault is gone" in gone.err


def test_text_from_a_case_cannot_leave_its_code_span(project):
    saved = replace(read_case(save(project, "value")), origin=Origin("a `b`\n# c"))
    text = issue_text(Evidence(saved, Difference("crash", "@all", "", "```\n<img>"), "", "", {"torch": "2"}))
    assert "`@all`" in text
    assert "`` a `b` # c ``" in text
    assert "````text\ncompiled:          ```\n<img>\n````" in text
