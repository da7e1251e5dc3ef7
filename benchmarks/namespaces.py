"""A cluster run across network namespaces, which loses one of its two workers.

    sudo .venv/bin/python benchmarks/namespaces.py [TRIAL...]

It needs root, iproute2 and util-linux. The scheduler and the coordinator are in one namespace, and each Dask worker is
in another, where the project's folder is hidden. No namespace has a route out. The kernel removes them all, with
their processes and files, however the script ends. It exits 1 if a check fails.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import distributed

from magi_fuzz.workers.cluster.agent import LEASE_SECONDS

REPOSITORY = Path(__file__).resolve().parents[1]
SCHEDULER_HOST, WORKER_HOSTS = "10.77.0.1", {"kept": "10.77.0.2", "lost": "10.77.0.3"}
SCHEDULER = f"tcp://{SCHEDULER_HOST}:8786"
# On a tmpfs that only the trial's processes see.
SCRATCH = Path("/run/magi-fuzz")
PROJECT = SCRATCH / "project"
BUDGET, CASES, LONGEST_TRIAL = 100, 1500, 400
MAGI_FUZZ = [sys.executable, "-m", "magi_fuzz"]


def run(line: str) -> str:
    return subprocess.run(line.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def kill() -> None:
    for pid in run("ip netns pids lost").split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


def cut() -> None:
    """The link stays up and carries nothing, so neither end is told."""
    run("ip link set lost nomaster")


TRIALS: dict[str, tuple[Callable[[], None], str]] = {
    "killed": (kill, f"--budget {BUDGET}"),
    "cut": (cut, f"--budget {BUDGET}"),
    "cut-with-cases": (cut, f"--cases {CASES}"),
}


def until(condition: Callable[[], object], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not (met := bool(condition())) and time.monotonic() < end:
        time.sleep(0.1)
    return met


def start_cluster() -> None:
    for line in ("link set lo up", "link add hub type bridge", f"address add {SCHEDULER_HOST}/24 dev hub"):
        run(f"ip {line}")
    run("ip link set hub up")
    dask, quiet = [sys.executable, "-m", "dask"], {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.Popen([*dask, "scheduler", "--host", SCHEDULER_HOST, "--no-dashboard"], cwd=SCRATCH, **quiet)
    for name, host in WORKER_HOSTS.items():
        run(f"ip netns add {name}")
        run(f"ip link add {name} up master hub type veth peer name eth0 netns {name}")
        for line in (f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up"):
            run(f"ip -n {name} {line}")
        (home := SCRATCH / name).mkdir()
        # `ip netns exec` gives it a mount namespace too.
        hiding = ["ip", "netns", "exec", name, "sh", "-c", 'mount -t tmpfs hidden "$0" && exec "$@"', PROJECT]
        worker = [*dask, "worker", SCHEDULER, "--host", host, "--nthreads", "1", "--no-dashboard"]
        subprocess.Popen([*hiding, *worker], cwd=home, env=os.environ | {"TMPDIR": str(home)}, **quiet)


def files_on(name: str, pattern: str = "magi-fuzz-*") -> list[Path]:
    return list((SCRATCH / name).glob(pattern))


def trial(name: str) -> bool:
    lose, limit = TRIALS[name]
    run("mount -t tmpfs private /run")
    os.environ["TMPDIR"] = str(SCRATCH)
    PROJECT.mkdir(parents=True)
    shutil.copy(REPOSITORY / "examples/naive_remove_item.py", PROJECT)
    start_cluster()
    with distributed.Client(SCHEDULER, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
        is_hidden = not any(client.run(os.listdir, PROJECT).values())
        flags = f"--pass naive_remove_item.py:run --stage dynamo --seed 1 --json summary.json --cluster {SCHEDULER}"
        began = time.monotonic()
        with (SCRATCH / "output").open("w") as output:
            line = [*MAGI_FUZZ, "run", *flags.split(), *limit.split()]
            fuzzer = subprocess.Popen(line, cwd=PROJECT, stdout=output, stderr=output)
        both_worked = until(lambda: all(files_on(each, "magi-fuzz-*/worker-*") for each in WORKER_HOSTS), 60)
        was_saved = until(lambda: list(PROJECT.glob("corpus/*/*.json")), 60)
        lose()
        lost_at = time.monotonic() - began
        until(lambda: len(client.nthreads()) == 1, 90)
        dropped_at = time.monotonic() - began
        code = fuzzer.wait()
        ended_at = time.monotonic() - began
    printed, summary = (SCRATCH / "output").read_text(), json.loads((PROJECT / "summary.json").read_text())
    # The first point after the loss, so that this is a lower bound.
    by_then = next((each["cases"] for each in summary["timeline"] if each["seconds"] > lost_at), summary["cases"])
    replay = subprocess.run([*MAGI_FUZZ, "replay"], cwd=PROJECT, capture_output=True, text=True)
    checks = {
        "the workers cannot see the project": is_hidden,
        "both workers had work": both_worked,
        "a fault was saved before the loss": was_saved,
        "the run exits 1": code == 1,
        "it names the lost worker, and no other": printed.count("was lost") == 1 and WORKER_HOSTS["lost"] in printed,
        "it went on": summary["cases"] > by_then,
        "it kept to its limit": summary["cases"] == CASES if "--cases" in limit else ended_at < BUDGET + 5,
        "the saved cases replay": replay.returncode == 1,
        "the other worker cleans up": until(lambda: not files_on("kept"), 10),
    }
    if lose is cut:
        checks["so does the one cut off"] = until(lambda: not files_on("lost"), LEASE_SECONDS + 10)
    print(
        f"{name}: lost at {lost_at:.0f} s, dropped {dropped_at - lost_at:.0f} s later, ended at {ended_at:.0f} s; "
        f"{summary['cases']:,} cases, {summary['cases'] - by_then:,} or more after the loss; "
        f"{len(summary['findings'])} findings"
    )
    for check, holds in checks.items():
        print(f"  {'ok    ' if holds else 'FAILED'} {check}")
    if not all(checks.values()):
        print(printed)
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"{', '.join(TRIALS)}. Default: all")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(TRIALS):
        parser.error(f"there is no trial {unknown.pop()!r}")
    if os.geteuid() != 0:
        parser.error("making namespaces needs root")
    if arguments.inside:
        sys.exit(0 if trial(*arguments.trials) else 1)
    # `timeout` is the first process of its PID namespace, so all the others end with it.
    apart = f"setpriv --pdeathsig KILL unshare --net --pid --mount-proc --kill-child timeout {LONGEST_TRIAL}".split()
    line = [*apart, sys.executable, __file__, "--inside"]
    codes = [subprocess.run([*line, name]).returncode for name in arguments.trials or TRIALS]
    sys.exit(1 if any(codes) else 0)


if __name__ == "__main__":
    main()
