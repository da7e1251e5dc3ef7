"""Runs the workflows' own magi-fuzz commands, cut short and moved to the host by flags added at their end."""

import json
import re

import pytest
from saving import save

SHORT = "--device cpu --cases 150 --seed 1 --workers 1"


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
