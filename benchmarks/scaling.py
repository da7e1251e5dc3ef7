"""Two workers against one, what a case costs the coordinator, and how listing grows. It needs two idle cores.

python benchmarks/scaling.py [--seconds 40] [--rounds 2]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed
import psutil

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.run import run
from magi_fuzz.settings import load_settings

# The pass lane alone makes the most cases a second, and so is the hardest on a coordinator.
FLAGS = {"pass": ["remove-item"], "stage": "dynamo", "backend": "eager", "no-cache": True}
# Workers spend this long on imports and their first captures.
WARM_UP = 20.0


@dataclass(frozen=True)
class Measured:
    cases_a_second: float
    # For each process that was watched, its CPU seconds for one case.
    costs: list[float]


def measure(seconds: float, clocks: list[Callable[[], float]], **flags: Any) -> Measured:
    marks: list[list[float]] = []

    def on_tick(progress: Progress) -> None:
        if len(marks) < 2 and progress.seconds >= WARM_UP + seconds * len(marks):
            marks.append([progress.seconds, progress.total.cases, *(clock() for clock in clocks)])

    with tempfile.TemporaryDirectory() as corpus:
        run(load_settings(FLAGS | flags | {"corpus": corpus, "budget": WARM_UP + seconds + 1}), on_tick)
    elapsed, cases, *spent = (last - first for first, last in zip(*marks, strict=True))
    return Measured(cases / elapsed, [each / cases for each in spent])


def tell(name: str, cost: float, rate_of_one: float) -> None:
    print(f"{name}: {cost * 1e3:.3f} ms a case, so one core of it feeds {1 / (cost * rate_of_one):.0f} workers")


def local(seconds: float, rounds: int) -> float:
    pairs = [[measure(seconds, [time.process_time], workers=n, seed=seed) for n in (1, 2)] for seed in range(rounds)]
    for one, two in pairs:
        print(f"{one.cases_a_second:.0f} and {two.cases_a_second:.0f} cases a second")
    one, two = (statistics.mean(each.cases_a_second for each in column) for column in zip(*pairs, strict=True))
    print(f"Two workers against one: {two / one:.2f} times")
    tell("Local coordinator", statistics.mean(two.costs[0] for _, two in pairs), one)
    return one


def on_dask(seconds: float, rate_of_one: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        common = ["--host", "127.0.0.1", "--scheduler-file", file := f"{folder}/scheduler.json", "--no-dashboard"]
        common += ["--dashboard-address", "127.0.0.1:0"]
        lines = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1"]] * 2]
        started = [
            psutil.Popen([sys.executable, "-m", "dask", *line, *common], stderr=subprocess.DEVNULL) for line in lines
        ]
        try:
            with distributed.Client(scheduler_file=file) as client:
                client.wait_for_workers(2)
                address = client.scheduler.address
            found = measure(
                seconds, [time.process_time, lambda: sum(started[0].cpu_times()[:2])], cluster=address, seed=0
            )
        finally:
            for process in started:
                process.terminate()
            psutil.wait_procs(started)
    print(
        f"Two Dask workers: {found.cases_a_second:.0f} cases a second, {found.cases_a_second / rate_of_one:.2f} times"
    )
    for name, cost in zip(("Coordinator on Dask", "Dask's scheduler"), found.costs, strict=True):
        tell(name, cost, rate_of_one)


def listing() -> None:
    cases, times = sorted(Path("corpus").rglob("*.json")), []
    for count in (0, 1000, 10_000):
        with tempfile.TemporaryDirectory() as corpus:
            for number in range(count):
                shutil.copyfile(cases[number % len(cases)], Path(corpus, f"{number}.json"))
            start = time.perf_counter()
            line = [sys.executable, "-m", "magi_fuzz", "corpus", "list", "--corpus", corpus]
            subprocess.run(line, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - start)
    empty, small, large = times
    print(f"Listing 0, 1,000 and 10,000 cases: {empty:.2f}, {small:.2f} and {large:.2f} s")
    print(f"That is {large / small:.1f} times, or {(large - empty) / (small - empty):.1f} without starting up")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    on_dask(arguments.seconds, local(arguments.seconds, arguments.rounds))
    listing()
