"""What goes wrong at night, each injected into a whole run."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from faults import NEGATION
from waiting import until

from magi_fuzz.campaign.run import run
from magi_fuzz.corpus.store import read_case
from magi_fuzz.errors import InternalError
from magi_fuzz.oracles import structure
from magi_fuzz.settings import load_settings
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Outcome, TargetName
from magi_fuzz.workers import local, scratch
from magi_fuzz.workers.local import LocalHost

QUICK = "--stage dynamo --backend eager --workers 1 --no-cache --seed 1"
LONG_PROGRAM = """
import torch

def program(x):
    return (-(x.sin() + 1).cos().exp()).tanh() * 2

def example_inputs():
    return (torch.ones(3),)
"""
CHECK = (
    "check long.py --pass unruly.py:dtype_until_stuck --stage dynamo --backend eager --timeout 200 --json summary.json"
)


def saved_cases(project):
    return sorted((project / "corpus").rglob("*.json"))


@pytest.fixture
def stuck(project):
    """A check whose shrinking stops halfway, for as long as this file is there."""
    (project / "long.py").write_text(LONG_PROGRAM)
    (project / "stuck").touch()
    return project / "stuck"


@pytest.fixture
def beside():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_finding_is_saved_while_it_shrinks_and_again_at_the_end(project, command, stuck, beside):
    def look():
        (path,) = until(lambda: saved_cases(project))
        draft = read_case(path)
        stuck.unlink()
        return path, draft

    seen = beside(look)
    assert command(CHECK).code == 1
    path, draft = seen.result()
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    assert (saved_cases(project), finding["id"], finding["hits"], finding["cut_short"]) == ([path], draft.id, 1, False)
    assert draft.case.size > read_case(path).case.size == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_the_shrinking_and_loses_nothing(project, command, stuck, beside, number):
    def send():
        until(lambda: saved_cases(project))
        os.kill(os.getpid(), number)
        return time.monotonic()

    earlier = signal.signal(number, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    try:
        sent = beside(send)
        result = command(CHECK)
    finally:
        signal.signal(number, earlier)
    assert time.monotonic() - sent.result() < 5
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    assert (result.code, finding["cut_short"], project / finding["case"]) == (130, True, *saved_cases(project))
    assert "Interrupted" in result.out


def test_a_run_ends_within_its_budget_while_its_pass_loops_in_c(project, command, fuzz):
    command("run --pass planted.py:idle --cases 1", *QUICK.split())  # so that torch is loaded
    start = time.monotonic()
    fuzz(f"--pass unruly.py:loops_in_c {QUICK} --budget 3 --timeout 100")
    assert time.monotonic() - start < 3 + 5
    assert (project / "looping").exists()


def test_kill_9_leaves_a_whole_corpus_no_process_and_no_temporary_file(project, command, tmp_path_factory):
    line = f"run --pass unruly.py:dtype_then_loops_in_c {QUICK} --budget 10m --timeout 10m"
    temporary = tmp_path_factory.mktemp("t")
    with psutil.Popen(
        [sys.executable, "-m", "magi_fuzz", *line.split()], env=os.environ | {"TMPDIR": str(temporary)}
    ) as child:
        try:
            until((project / "looping").exists)
            family = child.children(recursive=True)
            assert list(temporary.glob("magi-fuzz-*"))
            assert not any("libtorch" in each.path for each in child.memory_maps())
        finally:
            child.kill()

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(is_gone, family)), seconds=10)
    assert not list(temporary.glob("magi-fuzz-*"))
    assert [read_case(path).kind for path in saved_cases(project)] == ["dtype"]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("planted.py:segfaults", "crash", "dies of SIGSEGV"),
        ("planted.py:exits", "crash", "exit code 7"),
        ("planted.py:spins", "hang", "does not finish"),
        ("unruly.py:loops_in_c", "hang", "does not finish"),
        ("unruly.py:eats_memory", "crash", "more than 0.75 GiB of memory"),
    ],
)
def test_a_pass_that_takes_its_worker_with_it_is_a_finding(command, fuzz, name, kind, words):
    limits = f"--timeout {1 if kind == 'hang' else 30} --memory 768M"
    result, summary = fuzz(f"--pass {name} {QUICK} --cases 200 {limits} --max-findings 1")
    (finding,) = summary["findings"]
    assert (result.code, finding["kind"], finding["blame"], finding["ops"]) == (1, kind, "pass", 1)
    assert words in finding["title"]
    assert command(f"replay {limits}").code == 1
    if "memory" in name:
        script = subprocess.run([sys.executable, finding["repro"]], capture_output=True, text=True)
        assert (script.returncode, "too much memory" in script.stdout) == (1, True)


def test_a_death_is_not_blamed_on_the_next_case(project):
    with LocalHost(project) as host, host.worker() as worker:
        cases = [Case(NEGATION, TargetName((f"planted.py:{name}",), "dynamo")) for name in ("segfaults", "sound")]
        assert [worker.judge(case, 10).outcome for case in cases] == [Outcome.FAILED, Outcome.PASSED]


def test_a_flood_of_output_and_flipped_switches_harm_nothing(fuzz):
    result, summary = fuzz(f"--pass unruly.py:floods --pass unruly.py:flips_switches {QUICK} --cases 120")
    assert (result.code, summary["findings"], summary["flaky"], summary["refused"]) == (0, [], [], 0)
    assert "FLOOD" not in result.out + result.err
    assert "put back: autocast on cpu, default device, default dtype, flushing of denormals, grad mode." in result.out


def test_a_failure_that_does_not_repeat_is_listed_as_flaky(project, fuzz):
    (project / "mine.py").write_text(
        "import pathlib, planted\nonce = pathlib.Path(__file__).with_name('once')\n"
        "def run(graph):\n"
        "    is_first = not once.exists() and planted._tensor_calls(graph, planted.operator.neg)\n"
        "    (planted.dtype if is_first else planted.sound)(graph)\n"
        "    if is_first: once.touch()\n"
    )
    result, summary = fuzz(f"--pass mine.py:run {QUICK} --cases 70")
    assert (result.code, summary["findings"], saved_cases(project), summary["undecided"]) == (0, [], [], 1)
    assert [(each["target"], each["kind"]) for each in summary["flaky"]] == [("mine.py:run", "dtype")]
    assert "Flaky" in result.out and "No fault found" not in result.out


def test_a_fault_of_ours_is_no_finding_and_does_not_cut_the_run_short(project, fuzz):
    (project / "mine.py").write_text(
        "from planted import sound\nfrom magi_fuzz.oracles import structure\nstructure.interface = None\n"
    )
    result, summary = fuzz(f"--pass mine.py:sound {QUICK} --cases 100")
    assert (result.code, summary["cases"], summary["findings"], saved_cases(project)) == (2, 100, [], [])
    assert "a fault in magi-fuzz itself" in result.err


def test_a_fault_of_ours_in_the_middle_of_the_rewritten_graph_is_still_ours(repository, monkeypatch):
    monkeypatch.setattr(structure, "_has_other_type", None)
    with pytest.raises(InternalError):
        Judge(repository).direct(Case(NEGATION, TargetName(("tests/support/planted.py:sound",), "dynamo")))


def test_a_full_disk_is_an_error_and_no_finding(project, fuzz):
    result, summary = fuzz(f"--pass unruly.py:fills_disk {QUICK} --cases 100")
    assert (result.code, summary["findings"]) == (2, [])
    assert result.err.startswith("error: the disk is full")


def test_a_finding_that_the_disk_refuses_is_still_told(project, command, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)
    result = command(f"run --pass planted.py:dtype {QUICK} --cases 100")
    assert (result.code, [path for path in (project / "corpus").rglob("*") if path.is_file()]) == (2, [])
    assert "return -x" in result.out and "could not be saved" in result.out
    assert "No space left on device" in result.err


def test_two_runs_that_share_a_corpus_save_a_fault_once(project, beside):
    flags = {"pass": ["planted.py:dtype"], "stage": "dynamo", "backend": "eager", "workers": 1, "max-findings": 1}
    runs = [beside(run, load_settings(flags | {"cases": 200, "seed": seed})) for seed in (1, 2)]
    findings = [finding for each in runs for finding in each.result().index.met]
    assert [finding.path for finding in findings] == saved_cases(project) * 2
    assert sorted(finding.new for finding in findings) == [False, True]


def test_a_fixed_fault_that_returns_fails_the_night(command, fuzz):
    flags = f"--pass planted.py:dtype {QUICK} --cases 200 --max-findings 1"
    (finding,) = fuzz(flags)[1]["findings"]
    command(f"corpus mark {finding['id']} fixed")
    result, summary = fuzz(flags)
    assert (result.code, [each["id"] for each in summary["findings"]]) == (1, [finding["id"]])
    assert "a regression" in result.out


def test_a_full_cache_and_a_grown_worker_are_replaced_and_nothing_is_left(project, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("t")))
    monkeypatch.setattr(scratch, "_MEASURED_EVERY", 0)
    monkeypatch.setattr(scratch, "_MOST_CACHED_BYTES", 1 << 20)
    monkeypatch.setattr(local, "_WARM_AFTER_SECONDS", 0)
    (project / "mine.py").write_text(
        "import os, pathlib\nhoard = []\n"
        "def writes(graph):\n"
        "    (folder := pathlib.Path(os.environ['TRITON_CACHE_DIR'])).mkdir(parents=True, exist_ok=True)\n"
        "    (folder / 'kernel').write_bytes(os.urandom(2 << 20))\n"
        "def leaks(graph):\n    hoard.append(b'x' * (300 << 20))\n"
    )
    with LocalHost(project) as host, host.worker() as worker:
        for name in ("writes", "leaks"):
            worker.jobs().devices("cpu")
            assert not worker.needs_restart()
            worker.judge(Case(NEGATION, TargetName((f"mine.py:{name}",), "dynamo")), 10)
            assert worker.needs_restart()
            worker.close()
            until(lambda: scratch.bytes_in(temporary) < 1 << 20, seconds=10)
    until(lambda: not list(temporary.glob("magi-fuzz-*")), seconds=10)


def test_an_old_cache_goes_when_its_last_worker_has(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_MEASURED_EVERY", 0)
    caches = scratch.Caches(tmp_path, lifetime=0)
    (old := caches.take()).mkdir()
    assert (caches.take(), caches.is_spent(old), caches.take() != old) == (old, True, True)
    caches.release(old)
    assert old.exists()
    caches.release(old)
    until(lambda: not old.exists(), seconds=10)
