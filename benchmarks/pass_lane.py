"""The pass lane on one worker, beside a plain torch.compile loop over the same programs.

python benchmarks/pass_lane.py [--cases 4000] [--pass SPEC]
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import math
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch

from magi_fuzz.program.data import Program
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Phase, TargetName
from magi_fuzz.workers.local import LocalHost, LocalWorker

_ROUNDS = 10
_SLICE = 40
_WARM_UP = 400


def programs_of(order: SearchOrder, count: int) -> list[Program]:
    """A seed fixes a worker's cases, so the same search here gives the programs that the worker will see."""
    seen: dict[int, Program] = {}

    def note(case: Case, phase: Phase, seconds: float) -> None:
        seen.setdefault(id(case.program), case.program)

    search, judge, done = Scheduler(order, Path.cwd()), Judge(Path.cwd(), watch=note), 0
    while done < count:
        done += search.run(order, judge).tally.cases
    return list(seen.values())


def pass_lane(worker: LocalWorker, order: SearchOrder, count: int) -> Tally:
    tally = Tally()
    while tally.cases < count:
        tally += worker.jobs().search(replace(order, cases=min(_SLICE, count - tally.cases))).tally
    return tally


def plain_loop(programs: list[Program]) -> None:
    """It is given its programs for nothing, and neither applies a pass nor compares results."""
    for program in programs:
        torch._dynamo.reset()
        compiled = torch.compile(program.function(), backend="aot_eager", fullgraph=True, dynamic=False)
        with contextlib.suppress(Exception):
            compiled(*program.example_inputs())


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(spec: str, stage: str, cases: int, sample: int) -> None:
    order = SearchOrder(TargetName((spec,), stage), "cpu", "benchmark", _SLICE, math.inf, timeout=10)
    programs = programs_of(order, _WARM_UP + cases)[_WARM_UP:]
    sampled = programs[:: max(len(programs) // sample, 1)]
    tally, ours, theirs = Tally(), 0.0, 0.0
    with LocalHost(Path.cwd()) as host, host.worker() as worker:
        pass_lane(worker, order, _WARM_UP)
        plain_loop(sampled[:5])
        # Taking turns spreads any drift in the machine's speed over both.
        for turn in range(_ROUNDS):
            start = time.perf_counter()
            tally += pass_lane(worker, order, cases // _ROUNDS)
            middle = time.perf_counter()
            plain_loop(sampled[turn::_ROUNDS])
            ours, theirs = ours + middle - start, theirs + time.perf_counter() - middle
        memory = peak_megabytes(worker.pid)
    lane, loop = (tally.cases - tally.unbuilt) / ours, len(sampled) / theirs
    print(
        f"{stage:7} {statistics.mean(len(program.all_steps) for program in programs):.1f} ops, "
        f"{tally.fired / tally.cases:.0%} fired | pass lane {lane:.0f}/s | plain loop {loop:.1f}/s | "
        f"{lane / loop:.1f}x | worker peak {memory:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pass", dest="spec", default=f"{Path(__file__).resolve().with_name('light_pass.py')}:run")
    parser.add_argument("--cases", type=int, default=4000)
    parser.add_argument("--sample", type=int, default=200, help="how many of the programs the plain loop compiles")
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    torch._dynamo.config.capture_scalar_outputs = True
    for stage in ("dynamo", "aten"):
        measure(arguments.spec, stage, arguments.cases, arguments.sample)


if __name__ == "__main__":
    main()
