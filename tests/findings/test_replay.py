import pytest
import torch
from building import parse
from saving import save

from magi_fuzz.corpus.store import read_case


@pytest.mark.parametrize(
    ("name", "status", "code", "words"),
    [
        ("value", "new", 1, "FAILED"),
        ("sound", "new", 0, "can be marked fixed"),
        ("value", "known", 0, "XFAILED"),
        ("sound", "known", 0, "can be marked fixed"),
        ("value", "fixed", 1, "regression"),
        ("sound", "fixed", 0, "PASSED"),
        ("value", "ignored", 3, "ignored: by design"),
        ("renamed_since", "known", 2, "has no 'renamed_since'"),
    ],
)
def test_each_status(project, command, name, status, code, words):
    before = (path := save(project, name, status, note="by design")).read_bytes()
    result = command("replay")
    assert result.code == code
    assert words in result.out
    assert path.read_bytes() == before


def test_a_case_for_an_absent_device_is_skipped_with_the_reason(project, command):
    save(project, "value", case={"device": "cuda"})
    result = command("replay --device cpu")
    assert result.code == 3
    assert "it needs a GPU" in result.out


def test_an_unreadable_case_is_an_error_and_the_others_still_run(project, command):
    broken = save(project, "sound", number=1)
    broken.write_text(broken.read_text()[:100])
    save(project, "value", number=2)
    result = command("replay")
    assert result.code == 2
    assert "1 error, 1 failed" in result.out


def test_a_case_finds_its_pass_from_any_folder(project, command, monkeypatch, tmp_path_factory):
    path = save(project, "value")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert command("replay", path).code == 1


def test_show_prints_the_program_both_graphs_and_the_difference(project, command):
    save(project, "value", note="see \x1b[31m [bold]this[/bold]")
    result = command("show 000000")
    before, after = result.out.split("Graph before the pass")[1].split("Graph after the pass")
    assert result.code == 0
    assert "return -x" in result.out
    assert ".abs()" in after and ".abs()" not in before
    assert "value: output 0 is 2.0 at [1], expected -2.0" in after
    assert r"see \x1b[31m [bold]this[/bold]" in result.out


@pytest.mark.parametrize("backend", ["emulated-gpu", "inductor"])
def test_show_prints_the_generated_kernels(project, command, backend):
    save(project, "sound", case={"backend": backend, "program": parse("return (-x).tanh()", x=torch.ones(3))})
    _, _, kernel = command("show 000000").out.partition("Kernel 1")
    assert "tanh" in kernel
    assert ("@triton.jit" if backend == "emulated-gpu" else "void") in kernel


def test_mark_changes_only_the_status_and_note(project, command):
    before = read_case(path := save(project, "value"))
    assert command("corpus mark 000000 Known --note", "seen upstream").code == 0
    assert vars(read_case(path)) == vars(before) | {"status": "known", "note": "seen upstream"}
    assert (command("corpus mark 000000 done").code, command("corpus mark ffffff known").code) == (2, 2)
