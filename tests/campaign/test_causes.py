"""What a run says about why, and how contracts and acknowledged faults change it."""

import json
from dataclasses import replace

import pytest
import torch
from building import parse

from magi_fuzz.corpus.store import read_case

QUICK = "--stage aten --backend eager --seed 1 --workers 1 --no-cache"


@pytest.fixture
def check(project, repository, command):
    (project / "unguarded.py").write_text((repository / "tests/support/unguarded.py").read_text())

    def run(name, program, flags=""):
        (project / "program.py").write_text(f"import torch\n\n{program}")
        result = command(f"check program.py --pass unguarded.py:{name} {QUICK} --json summary.json {flags}")
        return result, json.loads((project / "summary.json").read_text())["findings"]

    return run


def test_the_reasons_reach_every_report_and_a_known_fault_hides_no_other(check, project, command, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project))
    program = parse("return x.sub(1.0, alpha=2)", x=[1.0, 2.0])
    result, (alpha,) = check("sub_to_add", program, "--junit junit.xml --markdown job.md")
    condition, (line,) = "Wrong only when alpha of sub is not 1.", alpha["lines"]
    assert (alpha["conditions"][0], alpha["needs"]) == (condition, [])
    assert f"::error file=unguarded.py,line={line.partition(':')[2]},title=magi-fuzz%3A value" in result.out
    command("report --out page.html")
    files = [(project / name).read_text() for name in ("junit.xml", "job.md", "page.html")]
    assert all(condition in text and line in text for text in (result.out, command(f"show {alpha['id']}").out, *files))

    command(f"corpus mark {alpha['id']} known")
    result, (same,) = check("sub_to_add", parse("return torch.sub(x * 2, 3.0, alpha=-1)", x=[[5.0]]))
    assert (result.code, same["id"], same["cause"]) == (0, alpha["id"], alpha["cause"])
    result, (other,) = check("sub_to_add", parse("return x - 1.0", x=[1]))
    assert (result.code, other["lines"]) == (1, alpha["lines"])
    assert other["cause"] != alpha["cause"]


def test_the_flag_that_a_finding_prints_rules_it_out(check, command):
    program = parse("return y * x", x=torch.tensor(2**63 - 1), y=torch.tensor(0.0, dtype=torch.float16))
    result, (finding,) = check("commute", program)
    assert result.code == 1
    assert "moderate-values" in finding["needs"]
    assert result.out.index("may not be meant for") < result.out.index("give --assume moderate-values")
    result, findings = check("commute", program, "--assume moderate-values")
    assert (result.code, findings) == (3, [])
    assert "outside the contract" in result.out
    assert "SKIPPED" in command("replay --assume moderate-values").out
    assert command("replay --assume nonempty").code == 1


def test_an_assumption_that_only_the_shrunk_program_breaks_skips_nothing(check, command):
    check("always", parse("return x.exp()", x=[1.0]))
    assert command("replay --assume no-0d").code == 1


def test_a_waived_kind_is_not_reported_and_stays_waived_in_the_case(check, project):
    program = parse("return x.clone()", x=[1.0])
    assert check("drop_clones", program, "--waive alias")[0].code == 0
    program = replace(parse("return x.contiguous()", x=torch.ones(2, 2).t()))
    _, (finding,) = check("drop_clones", program, "--waive alias")
    assert (finding["kind"], read_case(project / finding["case"]).case.scope.waived) == ("stride", {"alias"})


def test_one_line_that_loses_writes_gives_one_report(check, fuzz):
    _, summary = fuzz(f"--pass unguarded.py:drop_unused {QUICK} --cases 40")
    (finding,) = (each for each in summary["findings"] if "assert" not in each["title"])
    assert finding["hits"] > 3
    assert finding["needs"] == ["no-input-writes"]
