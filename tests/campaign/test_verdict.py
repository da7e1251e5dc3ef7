"""Green means judged, and red means the pass's fault."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from faults import NEGATION
from saving import save

from magi_fuzz.campaign import state
from magi_fuzz.corpus import store
from magi_fuzz.corpus.store import read_case
from magi_fuzz.findings.writer import FindingWriter
from magi_fuzz.workers.worker import Abandoned, Worker

QUICK = "--stage dynamo --backend eager --workers 1 --seed 1"
OUTCOMES = ("decided", "undecided", "refused", "invalid", "unbuilt")


def junit_errors(project):
    return [each.get("message") for each in ElementTree.parse(project / "junit.xml").iter("error")]


def script_exit_code(finding):
    return subprocess.run([sys.executable, finding["repro"]], capture_output=True).returncode


def test_a_target_with_no_verdict_exits_3_and_opens_with_the_reason(project, fuzz):
    result, summary = fuzz(
        f"--pass planted.py:sound --pass unruly.py:runs_out_of_memory {QUICK} --cases 80 --junit junit.xml"
    )
    sound, unjudged = summary["targets"]
    assert (result.code, sound["decided"] > 0, unjudged["decided"]) == (3, True, 0)
    assert unjudged["reasons"] == {"out of memory": unjudged["undecided"]}
    assert sum(unjudged[name] for name in OUTCOMES) == unjudged["cases"] == 40
    assert result.out.index("got no verdict") < result.out.index("80 cases in")
    assert "No fault found" not in result.out
    assert any("runs_out_of_memory" in each and "out of memory" in each for each in junit_errors(project))


def test_an_undecided_check_exits_3(project, command):
    (project / "program.py").write_text(f"import torch\n{NEGATION}")
    result = command("check program.py --pass unruly.py:runs_out_of_memory --stage dynamo --backend eager")
    assert (result.code, "out of memory" in result.out) == (3, True)


def test_if_every_case_dies_of_a_known_crash_nothing_was_tested(project, fuzz):
    save(project, "raises", "known", kind="crash")
    result, summary = fuzz(f"--pass planted.py:raises {QUICK} --cases 80")
    assert (result.code, summary["decided"], [each["status"] for each in summary["findings"]]) == (3, 0, ["known"])
    assert "the known crash 000000" in result.out


def test_a_failure_that_the_run_ends_on_is_kept_and_confirmed_first(project, fuzz, monkeypatch):
    def end_of_the_budget(*arguments, **keywords):
        raise Abandoned

    with monkeypatch.context() as patched:
        patched.setattr(FindingWriter, "save", end_of_the_budget)
        patched.setattr(state.Campaign, "take_cases", once(state.Campaign.take_cases))
        result, summary = fuzz(f"--pass planted.py:value {QUICK} --cases 200 --junit junit.xml")
    assert (result.code, summary["findings"], summary["unconfirmed"]) == (3, [], 1)
    assert "No fault found" not in result.out and "return -x" in result.out
    assert any("before this could be confirmed" in each for each in junit_errors(project))
    result, summary = fuzz(f"--pass planted.py:value {QUICK} --cases 1 --max-findings 1")
    assert (result.code, summary["cases"], summary["findings"][0]["kind"]) == (1, 0, "value")
    assert not list(project.rglob("*.case"))


def once(take_cases):
    """The slot that gives up is the run's last."""

    def take(campaign, wanted):
        taken = take_cases(campaign, wanted)
        campaign.cases_left = 0 if campaign.progress.index.unconfirmed else campaign.cases_left
        return taken

    return take


def test_the_search_stops_in_time_to_recognise_a_known_fault(project, fuzz):
    save(project, "value", "known")
    fuzz(f"--pass planted.py:idle {QUICK} --cases 1")  # so that torch is loaded
    reserves = []
    with pytest.MonkeyPatch.context() as patched:
        reserve = state.Campaign.reserve
        patched.setattr(state.Campaign, "reserve", lambda self: reserves.append(reserve(self)) or reserves[-1])
        result, summary = fuzz(f"--pass planted.py:value {QUICK} --cases 80 --budget 1h")
    assert (result.code, summary["findings"][0]["status"], min(reserves) > 0) == (0, "known", True)


@pytest.mark.parametrize(
    ("name", "status", "kind", "title", "code", "words"),
    [
        ("segfaults", "known", "stride", "output 0 has strides [1]", 1, "not the known stride fault"),
        ("segfaults", "known", "crash", "the pass raises KeyError: 1", 1, "not the known crash fault"),
        ("raises", "known", "crash", "the pass, at old.py:1, raises KeyError: 1", 0, "XFAILED"),
        ("feigns_out_of_memory", "fixed", "value", "it is wrong", 3, "UNDECIDED"),
    ],
)
def test_a_status_excuses_only_what_it_says(project, command, name, status, kind, title, code, words):
    save(project, "sound", "fixed", number=1)
    save(project, name, status, kind=kind, title=title)
    result = command("replay")
    assert (result.code, words in result.out) == (code, True)


def test_a_known_case_that_now_fails_otherwise_does_not_excuse_that_in_a_run(project, fuzz):
    save(project, "dtype", "known", kind="stride")
    result, summary = fuzz(f"--pass planted.py:dtype {QUICK} --cases 200 --max-findings 1")
    assert (result.code, [(each["kind"], each["new"]) for each in summary["findings"]]) == (1, [("dtype", True)])


def test_a_fixed_hang_that_is_only_slow_is_no_regression(project, command):
    (project / "planted.py").write_text(
        (project / "planted.py").read_text()
        + "\nimport time\ndef slow(graph):\n    end = time.process_time() + 0.3\n"
        + "    while time.process_time() < end: pass\n    _replace(graph, 'sin', lambda x: x.cos())\n"
    )
    save(project, "slow", "fixed", kind="hang")
    (project / "program.py").write_text(
        "import torch\nprogram = lambda x: x.sin()\nexample_inputs = lambda: (torch.ones(1),)"
    )
    result = command("check program.py --pass planted.py:slow --stage dynamo --backend eager --no-shrink")
    assert (result.code, "regression" in result.out, "value" in result.out) == (1, False, True)


@pytest.mark.hash_seeds
def test_a_fault_that_follows_hash_order_is_saved_with_its_seed(project, command, fuzz):
    result, summary = fuzz(f"--pass unruly.py:follows_hash_order {QUICK} --cases 2000 --max-findings 1")
    (finding,) = summary["findings"]
    seed = read_case(project / finding["case"]).case.hash_seed
    assert (result.code, summary["flaky"], seed > 0, f"PYTHONHASHSEED={seed}" in result.out) == (1, [], True, True)
    assert (command("replay").code, script_exit_code(finding)) == (1, 1)


@pytest.mark.parametrize(("name", "calls"), [("wears_out", 40), ("slips", 11), ("remembers_a_shape", 1)])
def test_a_fault_that_needs_earlier_calls_is_saved_with_the_fewest(project, command, fuzz, name, calls):
    result, summary = fuzz(f"--pass unruly.py:{name} {QUICK} --cases 300 --max-findings 1")
    (finding,) = summary["findings"]
    (earlier,) = read_case(project / finding["case"]).case.earlier
    assert (result.code, sum(earlier.calls), len(earlier.program.steps), finding["ops"]) == (1, calls, 1, 1)
    assert (command("replay").code, finding["repro_exit_code"]) == (1, 1)


def test_a_script_that_does_not_fail_is_pointed_out(project, fuzz):
    (project / "mine.py").write_text(
        "import sys, planted\n"
        "def run(graph):\n"
        "    (planted.sound if sys._getframe(1).f_globals['__name__'].endswith('repro') else planted.value)(graph)\n"
    )
    result, summary = fuzz(f"--pass mine.py:run {QUICK} --cases 200 --max-findings 1")
    assert (summary["findings"][0]["repro_exit_code"], "script does not fail" in result.out) == (0, True)


@pytest.mark.parametrize("marker", ["__init__.py", "README"])
def test_packages_that_share_a_name_are_kept_apart(project, command, fuzz, marker):
    for version, name in (("v1", "sound"), ("v2", "value")):
        (folder := project / version / "twin").mkdir(parents=True)
        (folder / marker).touch()
        (folder / "rule.py").write_text(f"from planted import {name} as rewrite\n")
        (folder / "fuse.py").write_text("def run(graph):\n    from .rule import rewrite\n    rewrite(graph)\n")
    _, summary = fuzz(f"--pass v1/twin/fuse.py:run --pass v2/twin/fuse.py:run {QUICK} --cases 160")
    assert {(each["target"], each["repro_exit_code"]) for each in summary["findings"]} == {("v2/twin/fuse.py:run", 1)}


def test_a_file_whose_name_is_taken_is_an_error(project, command):
    (project / "json").mkdir()
    for name in ("__init__.py", "decoder.py"):
        (project / "json" / name).write_text("def run(graph): pass\n")
    result = command(f"run --pass json/decoder.py:run {QUICK} --cases 1")
    assert (result.code, "is already that of" in result.err) == (2, True)


@pytest.mark.parametrize("flags", ["--pass planted.py:no_such_pass", "--pass planted.py:sound --budget soon"])
def test_a_failed_start_overwrites_last_nights_results(project, command, flags):
    (project / "pyproject.toml").write_text('[tool.magi-fuzz]\njunit = "junit.xml"\n')
    for name in ("junit.xml", "summary.json"):
        (project / name).write_text("green")
    assert command(f"run {flags} {QUICK} --json summary.json").code == 2
    summary = json.loads((project / "summary.json").read_text())
    assert (summary["exit_code"], bool(summary["error"]), len(junit_errors(project))) == (2, True, 1)


@pytest.mark.parametrize("how", ["from inner import rewrite", "rewrite = __import__('in' + 'ner').rewrite"])
def test_lines_of_a_module_that_is_imported_in_the_call_count(project, fuzz, how):
    (project / "inner.py").write_text(
        "import planted\ndef rewrite(graph):\n    if not graph:\n        print()\n    planted.sound(graph)\n"
    )
    (project / "mine.py").write_text(f"def run(graph):\n    {how}\n    rewrite(graph)\n")
    result, summary = fuzz(f"--pass mine.py:run {QUICK} --cases 40")
    assert (summary["targets"][0]["unreached"]["inner.py"], "Every line" in result.out) == ([4], False)


def test_a_wrapper_around_a_library_is_not_said_to_be_covered(project, fuzz):
    (project / "mine.py").write_text(
        "from torch.fx.passes.utils import fuser_utils as f\ndef run(gm):\n    f.legalize_graph(gm)\n"
    )
    result, _ = fuzz(f"--pass mine.py:run {QUICK} --cases 5")
    assert ("Every line" in result.out, "legalize_graph" in result.out) == (False, True)


def test_a_fault_of_ours_in_the_shrinker_costs_neither_the_finding_nor_the_night(project, fuzz):
    (project / "mine.py").write_text(
        "from planted import dtype\nfrom magi_fuzz.domains.tensor_programs import steps\nsteps.Results = None\n"
    )
    result, summary = fuzz(f"--pass mine.py:dtype {QUICK} --cases 80")
    saved = next((project / ".magi-fuzz" / "internal-errors").iterdir())
    assert (result.code, summary["cases"], summary["findings"][0]["kind"]) == (2, 80, "dtype")
    assert any('"steps"' in each.read_text() for each in saved.parent.iterdir())
    assert "Traceback" in saved.read_text() and str(saved) in result.err


def test_a_lock_of_multiprocessing_in_a_worker_leaves_no_warning(project):
    (project / "mine.py").write_text(
        "import multiprocessing\nfrom planted import sound\nlock = multiprocessing.RLock()\n"
    )
    line = [sys.executable, "-m", "magi_fuzz", "run", *f"--pass mine.py:sound {QUICK} --cases 30".split()]
    assert subprocess.run(line, capture_output=True, text=True).stderr == ""


def test_kill_9_in_the_middle_of_a_write_leaves_no_file(project):
    code = "import os, pathlib, magi_fuzz.corpus.store as s; os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
    assert subprocess.run([sys.executable, "-c", code + "s.write_whole(pathlib.Path('corpus/a.json'), '1')"]).returncode
    assert list((project / "corpus").iterdir()) == []
    (project / "corpus" / ".0123456789ab.tmp").touch()
    store.remove_stale_drafts(project / "corpus")
    assert list((project / "corpus").iterdir()) == []


def test_merging_reads_the_corpus_once(project, command, monkeypatch):
    for number in range(4):
        save(project, ("value", "dtype", "shape", "mutation")[number], number=number)
    (project / "corpus").rename(project / "shard")
    scans, case_files = [], store.case_files
    monkeypatch.setattr(store, "case_files", lambda paths: scans.append(paths) or case_files(paths))
    assert "4 cases added" in command("corpus merge shard").out
    assert len(scans) == 2


def test_merging_needs_no_real_capture_for_a_case_that_fails_as_it_did(project, command, monkeypatch):
    flags = "--pass planted.py:value --stage dynamo --backend eager --cases 200 --max-findings 1 --corpus shard"
    assert command(f"run {flags}").code == 1
    monkeypatch.setattr(Worker, "judge", lambda *arguments: pytest.fail("a real capture"))
    merged = command("corpus merge shard")
    assert "1 case added" in merged.out
    assert "by its text" not in merged.out


@pytest.mark.parametrize(
    ("program", "flags", "code"),
    [
        ("return Result(1.5, [Box(-x)])", "--pass planted.py:value --stage dynamo --backend eager", 1),
        ("return -x, torch.rand(3)", "--pass planted.py:value --stage dynamo --backend eager", 1),
        ("return torch.func.jvp(lambda v: Twice.apply(v * 4) / 4, (x,), (x,))", "--backend planted.py:halves", 1),
    ],
)
def test_a_whole_file_is_seen_through(project, command, program, flags, code):
    (project / "program.py").write_text(
        "import dataclasses, torch\n"
        "@dataclasses.dataclass\nclass Result:\n    scale: float\n    parts: list\n"
        "class Box:\n    __slots__ = ('inside',)\n    def __init__(self, inside): self.inside = inside\n"
        "class Twice:\n    apply = staticmethod(lambda v: v * 2)\n"
        f"def program(x):\n    torch._dynamo.graph_break()\n    {program}\n"
        "def example_inputs(): return (torch.tensor([0.3, 1.1]),)\n"
    )
    result = command(f"check program.py {flags} --no-shrink --json summary.json")
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    assert (result.code, finding["kind"], finding["ops"], finding["repro_exit_code"]) == (code, "value", None, 1)
