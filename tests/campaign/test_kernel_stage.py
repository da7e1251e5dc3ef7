"""Stage `kernel`, through the same run, corpus, replay and scripts as FX programs."""

import runpy

import pytest
from kernel_building import J, X, launch, load, loop, op, store
from planted_kernels import FAULTY

from magi_fuzz.corpus.store import read_case
from magi_fuzz.kir import Const, Lanes, Load
from magi_fuzz.trial.verdict import Case, Outcome, TargetName
from magi_fuzz.workers.local import LocalHost

QUICK = "--stage kernel --device cpu --workers 1 --no-cache --seed 1"
# The pass is sound. Importing it makes Triton's interpreter add where it should subtract.
BROKEN_TRITON = """
from triton.language.semantic import TritonSemantic
from magi_fuzz.passes import LoopUnroll as run

TritonSemantic.sub = TritonSemantic.add
"""


@pytest.fixture
def fuzz(fuzz, project, repository):
    (project / "faulty.py").write_text((repository / "tests/support/planted_kernels.py").read_text())
    return lambda flags: fuzz(f"{QUICK} {flags}")


def script_code(path):
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(path), run_name="__main__")
    return stop.value.code


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_found_shrunk_and_reproduced_until_it_is_fixed(project, fuzz, name):
    result, summary = fuzz(f"--pass faulty.py:{name} --backend eager --cases 5000 --max-findings 1")
    (finding,) = summary["findings"]
    assert (result.code, finding["blame"], finding["stage"]) == (1, "pass", "kernel")
    assert finding["ops"] <= 6
    assert "    def kernel(" in result.out
    assert script_code(project / finding["repro"]) == 1
    with (project / "faulty.py").open("a") as source:
        source.write(f"\n{name} = {name}.__base__\n")
    assert script_code(project / finding["repro"]) == 0


def test_a_known_fault_fails_no_later_run_and_show_prints_both_kernels(command, fuzz):
    flags = "--pass faulty.py:SwapsBranches --backend eager --cases 300"
    for finding in fuzz(flags)[1]["findings"]:
        assert command(f"replay {finding['case']}").code == 1
        shown = command(f"show {finding['id']}").out
        assert shown.index("Kernel before the pass") < shown.index("Kernel after the pass")
        command(f"corpus mark {finding['id']} known")
    result, summary = fuzz(f"{flags} --seed 2")
    assert (result.code, {finding["new"] for finding in summary["findings"]}) == (0, {False})


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("return replace(kernel, parameters=kernel.parameters[::-1])", "invalid-graph"),
        ("kernel.body.append(ForLoop(Var('q'), Const(0), Const(10**9)))", "hang"),
        ("kernel.body[99]", "crash"),
    ],
)
def test_a_plain_function_is_a_pass(project, fuzz, body, kind):
    imports = "from dataclasses import replace\nfrom magi_fuzz.kir import *\n"
    (project / "mine.py").write_text(f"{imports}def run(kernel):\n    {body}\n")
    result, summary = fuzz("--pass mine.py:run --backend eager --cases 5 --max-findings 1")
    assert (result.code, [finding["kind"] for finding in summary["findings"]]) == (1, [kind])


def test_a_backend_that_cannot_run_kernels_is_refused(project, command):
    result = command(f"run {QUICK} --backend aot-eager")
    assert (result.code, "cannot run a kernel" in result.err) == (2, True)


def test_triton_agrees_with_the_reference(fuzz):
    pytest.importorskip("triton")
    result, summary = fuzz("--no-pass --cases 30")
    assert (result.code, summary["compiled"], summary["backend"], summary["findings"]) == (0, 30, "emulated-gpu", [])


def test_the_interpreters_traps_are_avoided(repository, tmp_path):
    pytest.importorskip("triton")
    negative_index = launch(loop(0, store(op("add", J, 3), op("add", op("rem", J, 2), op("div", J, 2))), start=-3))
    masked = launch(store(Lanes(), Load(X, Lanes(), op("gt", load(X, Lanes()), 6), Const(9))))
    with LocalHost(repository) as host, host.worker() as worker:
        for given in (negative_index, masked):
            verdict = worker.judge(Case(given, TargetName((), "kernel"), "emulated-gpu"), 10)
            assert (verdict.outcome, verdict.compiled) == (Outcome.PASSED, True)


def test_a_fault_in_triton_is_blamed_on_it(project, command, fuzz):
    pytest.importorskip("triton")
    (project / "mine.py").write_text(BROKEN_TRITON)
    result, summary = fuzz("--pass mine.py:run --cases 3000 --max-findings 1 --fail-on compiler --no-shrink")
    (finding,) = summary["findings"]
    assert (result.code, finding["blame"], finding["emulated"]) == (1, "compiler", True)
    assert read_case(project / finding["case"]).case.target.stage == "kernel"
    assert "@triton.jit" in command(f"show {finding['id']}").out
