"""Follows docs/your-pass.md to the letter, in an empty folder."""

import re
import subprocess
import sys


def test_the_guide_works_as_written(repository, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    guide, outputs = (repository / "docs/your-pass.md").read_text(), []
    for language, title, text in re.findall(r'^```(\w+) title="(.*?)"\n(.*?)^```', guide, re.MULTILINE | re.DOTALL):
        if language != "sh":
            (tmp_path / title).write_text(text)
            continue
        if text.startswith("magi-fuzz "):
            result = command(text.removeprefix("magi-fuzz "))
            code, output = result.code, result.out + result.err
        else:
            child = subprocess.run([sys.executable, "-m", *text.split()], capture_output=True, text=True)
            code, output = child.returncode, child.stdout
        assert f"exits {code}" == title, output
        outputs.append(output)
    assert "alpha=" in outputs[0]
    assert "3 passed" in outputs[-1]
